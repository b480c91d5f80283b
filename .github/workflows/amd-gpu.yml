name: AMD GPU

# Only by hand: a self-hosted runner must never run a stranger's pull request.
on:
  workflow_dispatch:
    inputs:
      target:
        description: The runner's GPU, such as gfx1100
        default: native
      python:
        description: A Python on the runner that has a ROCm build of PyTorch, and pytest
        default: python3

permissions: {}

concurrency:
  group: amd-gpu

jobs:
  gpu:
    name: Run on the GPU
    runs-on: [self-hosted, linux, amd-gpu]
    timeout-minutes: 60
    permissions:
      contents: read
    env:
      PYTHON: ${{ inputs.python }}
      TARGET: ${{ inputs.target }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Build the wheel
        run: |
          "$PYTHON" -m venv .nox/runner
          .nox/runner/bin/python -m pip install nox
          .nox/runner/bin/nox -s build-wheels -- "$TARGET"
      - name: Run the GPU tests
        run: |
          .nox/runner/bin/nox -s gpu-test -- --wheel wheelhouse/*.whl
          "$PYTHON" build/gpu-tests.pyz
