name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

concurrency:
  group: release-${{ github.ref }}

defaults:
  run:
    shell: bash

jobs:
  plan:
    name: Check the pins and the tag
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
    outputs:
      targets: ${{ steps.matrix.outputs.targets }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.13"
      - run: python -m pip install nox
      - run: git submodule update --init --checkout --depth 1
      - run: nox -s check-pins -- --online --strict
      - id: matrix
        run: nox -s release-matrix -- --tag="$GITHUB_REF_NAME" >> "$GITHUB_OUTPUT"

  wheels:
    name: ${{ matrix.target }} on ${{ matrix.runner }}
    needs: plan
    strategy:
      fail-fast: false
      matrix:
        target: ${{ fromJSON(needs.plan.outputs.targets) }}
        runner: [ubuntu-24.04, windows-2025]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.13"
      - run: python -m pip install nox
      - run: nox -s cibuildwheel -- "$TARGET"
        env:
          TARGET: ${{ matrix.target }}
      # Stored before the test tools are installed, so that none of them can alter it.
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: built-${{ matrix.target }}-${{ matrix.runner }}
          path: wheelhouse/*.whl
          if-no-files-found: error
      - run: nox -s audit-wheels -- --run wheelhouse
        env:
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: run-${{ matrix.target }}-${{ matrix.runner }}
          path: wheelhouse/*.run.json
          if-no-files-found: error

  assemble:
    name: Audit and assemble
    needs: wheels
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.13"
      - run: python -m pip install nox
      - run: git submodule update --init --checkout --depth 1
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: run-*
          path: wheelhouse
          merge-multiple: true
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: built-*
          path: wheelhouse
          merge-multiple: true
      - run: nox -s assemble-release -- --online --strict --output dist/release wheelhouse
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: release
          path: dist/release
          if-no-files-found: error

  # The only job that can sign or upload. It runs none of the repository's code.
  publish:
    name: Attest and publish
    needs: assemble
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    environment: pypi
    permissions:
      id-token: write # for trusted publishing, and to sign
      attestations: write # to store the build provenance
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: release
          path: release
      - run: sha256sum --check --strict SHA256SUMS
        working-directory: release
      - uses: actions/attest-build-provenance@a2bbfa25375fe432b6a289bc6b6cd05ecd0c4c32 # v4.1.0
        with:
          subject-path: |
            release/packages/*
            release/index-only/*
      - uses: pypa/gh-action-pypi-publish@v1.14.2 # zizmor: ignore[unpinned-uses] see pins.toml
        with:
          packages-dir: release/packages # Not index-only: on PyPI, flash_attn is upstream's name.
          attestations: true
