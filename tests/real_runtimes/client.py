"""A C-level caller of the library, which runs alike on AMD's runtime and on the stand-in.

`python -m tests.real_runtimes.client SCENARIO OPTIONS` prints what the scenario saw, as JSON. It
imports neither PyTorch nor NumPy, so that a process for each target is cheap.
"""

import ctypes
import functools
import hashlib
import json
import os
import random
import struct
import sys
import time
from ctypes import byref, c_char_p, c_int, c_int32, c_size_t, c_void_p
from pathlib import Path

from emulator import LIBRARY_VARIABLE, control, driver
from rocm_fa._native.abi import DeviceInfo, KernelInfo
from tests.host import abi
from tests.host.abi import OK
from tests.host.calls import TENSORS, Call

NOT_READY = 600
MULTIPROCESSOR_COUNT = 63  # a hipDeviceAttribute_t
PATIENCE = 300  # seconds
UNWRITTEN = b"\xff"  # NaN in every floating-point type
OUTPUTS = {"out", "out_remainder", "lse", "lse_remainder", "dropout_values"}
OUTPUTS |= {"dq", "dk", "dv", "dbias", "dsinks"}
LONG = 129  # the fewest queries that no decode kernel is chosen for
SPOILED = b"decode_f16_d64"
VARIANTS = ("", "paged", "mask", "alibi", "mask alibi")  # a call for each set of features


class CallError(Exception):
    """The library returned a failure."""


@functools.cache
def random_elements(element):
    """Seeded values from -1 to 1, as bytes."""
    generator = random.Random(element)
    if element in abi.FLOAT8_TYPES:
        return bytes(generator.randint(1, 0x38) | generator.choice([0, 0x80]) for _ in range(4099))
    values = [generator.uniform(-1, 1) for _ in range(4099)]
    if element == abi.BF16:
        return b"".join(struct.pack("f", value)[2:] for value in values)
    return struct.pack(f"{len(values)}{'e' if element == abi.F16 else 'f'}", *values)


def contents(call, name, seed):
    size, element = call.size_of(name), call[name].type
    if name in OUTPUTS:
        return UNWRITTEN * size
    if element == abi.I32:  # lengths and pages
        return bytes(size)
    pool = b"\1\1\0\1\1" if element == abi.BOOL else random_elements(element)
    start = 8 * (seed * len(TENSORS) + TENSORS.index(name))
    return (pool * ((start + size) // len(pool) + 1))[start : start + size]


def kernels_of(library, targets):
    """With their images, for which the library unpacks only those targets."""
    for index in range(library.native.rocm_fa_kernel_count()):
        info = KernelInfo(ctypes.sizeof(KernelInfo))
        assert library.call("rocm_fa_describe_kernel", index, byref(info)) == OK
        if info.target.decode() in targets:
            assert library.call("rocm_fa_get_kernel", index, byref(info)) == OK
            yield info


class Machine:
    """The runtime that the environment names, and the library. Device memory is the host's.

    The driver learns the images of `targets`. `spoiled` is a file that replaces one of them once it
    is unpacked, and the driver learns of that only if the machine `tells`.
    """

    def __init__(self, library=abi.LIBRARY, targets=(), spoiled=None, tells=True, version=None):
        self.hip = ctypes.CDLL(os.environ[LIBRARY_VARIABLE])
        self.library = abi.Library(library)
        self.driver = driver.Driver() if driver.TOPOLOGY_VARIABLE in os.environ else None
        for kernel in kernels_of(self.library, targets):
            known = kernel.image
            if spoiled and kernel.name == SPOILED:
                self.original = ctypes.string_at(kernel.image, kernel.image_size)
                ctypes.memmove(kernel.image, Path(spoiled).read_bytes(), kernel.image_size)
                known = known if tells else ctypes.cast(self.original, c_void_p).value
            self.driver.add_image(known)
        if version:
            control.attach().set_runtime_version(*map(int, version.split(".")))

    def must(self, function, *arguments):
        status = getattr(self.hip, function)(*arguments)
        assert status == 0, f"{function} returned {status}"

    def get(self, kind, function, *arguments):
        """What a HIP function stores through its first argument."""
        result = kind()
        self.must(function, byref(result), *arguments)
        return result

    def describe(self, device=0):
        info = DeviceInfo(ctypes.sizeof(DeviceInfo))
        self.call("rocm_fa_get_device", device, byref(info))
        names = ("architecture", "target", "chip", "warning")
        return {name: getattr(info, name).decode() for name in names}

    def call(self, function, *arguments):
        status, message = self.library.call(function, *arguments)
        if status != abi.Status.SUCCESS:
            raise CallError(f"{status.name}: {message}")

    def allocate(self, size):
        address = self.get(c_void_p, "hipMalloc", c_size_t(size)).value
        ctypes.memset(address, UNWRITTEN[0], size)
        return address

    def fill(self, call, seed=0):
        """Give the call's tensors their values, and first their memory on the current device."""
        for name in filter(call.size_of, TENSORS):
            if seed == 0:
                call[name].data = self.allocate(call.size_of(name))
            ctypes.memmove(call[name].data, contents(call, name, seed), call.size_of(name))
        return call

    def queue(self, call, workspace=None, **where):
        """The forward pass, then any backward pass. The workspace is allocated if not given."""
        passes = [("rocm_fa_forward", byref(call.problem))]
        if call.direction == "backward":
            passes.append(("rocm_fa_backward", byref(call.problem), byref(call.gradients)))
        for function, *structs in passes:
            execution, size = abi.execution(**where), ctypes.c_uint64()
            self.call(f"{function}_workspace_size", *structs, byref(execution), byref(size))
            if size.value:
                execution.workspace = workspace or self.allocate(size.value)
                execution.workspace_size = size.value
            self.call(function, *structs, byref(execution))

    def wait(self, stream=None):
        """The launches since the last wait, once the stream has finished."""
        if not self.driver:
            emulator = control.attach()
            launches = [(x.device, x.symbol, x.grid, x.block) for x in emulator.launches()]
            emulator.clear_log()
            return launches
        # hipStreamSynchronize would spin, on a core that the emulator needs.
        deadline = time.monotonic() + PATIENCE
        while (status := self.hip.hipStreamQuery(stream)) == NOT_READY:
            assert time.monotonic() < deadline, "the stream never finished"
            time.sleep(0.002)
        assert status == 0
        return [(x.gpu, x.symbol, x.grid, x.block) for x in self.driver.take_dispatches()]

    def outcome(self, call, stream=None):
        """The launches, and a digest of every tensor. No output may be left unwritten."""
        launches = self.wait(stream)
        tensors = {name: call.bytes_of(name) for name in filter(call.size_of, TENSORS)}
        unwritten = [name for name, data in tensors.items() if UNWRITTEN * 4 in data]
        assert not unwritten, f"{unwritten} hold NaN after {launches}"
        digests = {name: hashlib.sha256(data).hexdigest()[:16] for name, data in tensors.items()}
        return {"launches": launches, "bits": digests}

    def run(self, call):
        self.queue(self.fill(call))
        return self.outcome(call)

    def candidates(self, call):
        names, count = (c_char_p * 16)(), c_int32()
        structs = byref(call.problem), byref(abi.execution())
        self.call("rocm_fa_forward_candidates", *structs, names, len(names), byref(count))
        return names[: count.value]


def tiny(features="", **options):
    sizes = {"batch": 1, "heads": 1, "kv_heads": 1, "queries": LONG, "keys": 24}
    return Call(features, **(sizes | options))


def decoding(**options):
    """Three launches, each of which reads what the last one wrote."""
    return tiny("append rotary", heads=2, queries=3, splits=2, **options)


def calls_for(machine, element, dim):
    """Between them, these launch every kernel of that type and head dim."""
    if element in abi.FLOAT8_TYPES:  # A chip multiplies one of these, and widens the other.
        for float8 in (abi.F8_E4M3, abi.F8_E4M3_FNUZ):
            yield tiny("float8_qkv", element=abi.BF16, float8=float8, dim=dim)
        return
    is_half = element != abi.F32
    caches = ("", "float8_kv") if is_half and dim <= 576 else ("",)
    for value_dim in {192: (128, 192), 576: (512,)}.get(dim, (dim,)):
        shape = {"element": element, "dim": dim, "value_dim": value_dim}
        problems = []
        for cache in caches:
            make = functools.partial(tiny, **shape)
            problems += [functools.partial(make, f"{cache} {words}") for words in VARIANTS]
            problems += [functools.partial(make, cache, heads=2, queries=few) for few in (2, 20)]
        named = {name: make for make in problems for name in machine.candidates(make())}
        for name, make in named.items():
            yield make(kernel=name)
        if is_half and dim <= 512:
            yield tiny("backward bias sinks mask dropout dropout_values", queries=17, **shape)
            yield tiny("backward out_remainder", queries=17, **shape)
            yield tiny("backward mask", queries=17, **shape)
    if dim == 128 and not is_half:
        yield tiny(element=element, splits=2)
    if dim == 64 and is_half:
        yield decoding(element=element)
        yield tiny("mask block_mask", element=element, keys=LONG)  # with a map of tiles
        yield tiny("backward alibi", element=element, keys=LONG)  # on full tiles, perhaps scaled
        yield tiny("backward bias", element=element, batch=16, keys=9)  # with split gradients
        yield tiny("backward", element=element, heads=2, queries=300, keys=9)


def write_cache(machine):
    """Two rows of keys and values, of which the second is skipped."""
    rows, cache, slots = (machine.allocate(size) for size in (64, 128, 8))
    ctypes.memmove(rows, bytes(range(64)), 64)
    ctypes.memmove(slots, struct.pack("2i", 2, -1), 8)
    sources = (abi.dense(rows + start, (1, 1, 2, 8)) for start in (0, 32))
    caches = (abi.dense(cache + start, (2, 1, 2, 8)) for start in (0, 64))
    tensors = *sources, *caches, abi.dense(slots, (1, 1, 2, 1), abi.I32)
    write = abi.CacheWrite(ctypes.sizeof(abi.CacheWrite), *tensors)
    machine.call("rocm_fa_write_kv_cache", byref(write), byref(abi.execution()))
    return {"launches": machine.wait(), "bits": ctypes.string_at(cache, 128).hex()}


def rotate(machine):
    """Two tokens of one head, in place, with one table for both the cosines and the sines."""
    rows, table = machine.allocate(64), machine.allocate(32)
    ctypes.memmove(rows, struct.pack("32e", *range(32)), 64)
    ctypes.memmove(table, struct.pack("16e", *range(16)), 32)
    x, angles = abi.dense(rows, (1, 1, 2, 16)), abi.dense(table, (1, 1, 2, 8))
    rotation = abi.Rotation(ctypes.sizeof(abi.Rotation), x, x, angles, angles)
    machine.call("rocm_fa_rotate", byref(rotation), byref(abi.execution()))
    return {"launches": machine.wait(), "bits": ctypes.string_at(rows, 64).hex()}


def copy_rows(machine):
    """Two rows of three elements, padded to four."""
    source, target = machine.allocate(12), machine.allocate(16)
    ctypes.memmove(source, bytes(range(12)), 12)
    tensors = abi.dense(source, (1, 1, 2, 3)), abi.dense(target, (1, 1, 2, 4))
    copy = abi.RowCopy(ctypes.sizeof(abi.RowCopy), *tensors, 1.0)
    machine.call("rocm_fa_copy_rows", byref(copy), byref(abi.execution()))
    return {"launches": machine.wait(), "bits": ctypes.string_at(target, 16).hex()}


def every_kernel(machine):
    device = machine.describe()
    own = list(kernels_of(machine.library, [device["target"]]))
    shapes = sorted({(kernel.type, kernel.head_dim) for kernel in own if kernel.head_dim})
    return {
        "device": device,
        "processors": machine.get(c_int, "hipDeviceGetAttribute", MULTIPROCESSOR_COUNT, 0).value,
        "shipped": sorted(kernel.name.decode() for kernel in own),
        "calls": [machine.run(call) for shape in shapes for call in calls_for(machine, *shape)]
        + [write_cache(machine), rotate(machine), copy_rows(machine)],
    }


def one_call(machine):
    return {"device": machine.describe(), **machine.run(decoding())}


def two_rounds(machine):
    """A decoding and a training call, twice with different inputs."""
    calls = [machine.fill(decoding()), machine.fill(tiny("backward"))]
    rounds = []
    for seed in (1, 2):
        for call in calls:
            machine.queue(machine.fill(call, seed))
        rounds.append([machine.outcome(call) for call in calls])
    return {"rounds": rounds}


def two_replays(machine):
    """The same, from a graph. The library is first called during its capture."""
    calls = [machine.fill(decoding()), machine.fill(tiny("backward"))]
    workspace = machine.allocate(1 << 20)
    stream, graph = machine.get(c_void_p, "hipStreamCreate"), c_void_p()
    machine.must("hipStreamBeginCapture", stream, 0)  # the global mode, which is the strictest
    for call in calls:
        machine.queue(call, workspace, stream=stream)
    machine.must("hipStreamEndCapture", stream, byref(graph))
    executable = machine.get(c_void_p, "hipGraphInstantiate", graph, None, None, c_size_t())
    early, rounds = machine.wait(stream), []
    for seed in (1, 2):
        for call in calls:
            machine.fill(call, seed)
        machine.must("hipGraphLaunch", executable, stream)
        rounds.append([machine.outcome(call, stream) for call in calls])
    return {"launched_early": early, "rounds": rounds}


def each_gpu(machine):
    """A call on each GPU while the other is current, on its null stream and on one of its own."""
    outcomes = []
    for device, own_stream in [(1, False), (0, False), (1, True), (0, True)]:
        machine.must("hipSetDevice", device)
        call, workspace = machine.fill(decoding()), machine.allocate(1 << 20)
        stream = machine.get(c_void_p, "hipStreamCreate") if own_stream else None
        machine.must("hipSetDevice", 1 - device)
        machine.queue(call, workspace, device=device, stream=stream)
        current = machine.get(c_int, "hipGetDevice").value
        machine.must("hipSetDevice", device)
        outcomes.append({"asked": device, "current": current, **machine.outcome(call, stream)})
    return {"calls": outcomes}


def long_cache(machine):
    """One query, whose keys the library splits to fill the GPU."""
    return machine.run(tiny(queries=1, keys=8192))


def many_batches(machine):
    """More sequences than a grid holds along one side. Only appending runs, as it is quickest."""
    return machine.run(tiny("append", batch=65536 + 5, queries=0, keys=3, dim=8))


def many_pages(machine):
    """A call that the library must take for a long one, since its short length is on the device."""
    call = machine.fill(tiny("paged ranges", batch=2, heads=3, keys=1 << 24, splits=1))
    ctypes.memmove(call["key_ends"].data, struct.pack("2i", 13, 16), 8)
    machine.queue(call)
    return machine.outcome(call)


def pending_errors(machine):
    """What is pending after the caller's own failure, with and without our call in between."""
    call, hip = machine.fill(decoding()), machine.hip
    workspace = machine.allocate(1 << 20)
    seen = {"failure": hip.hipSetDevice(99), "peeked": hip.hipPeekAtLastError()}
    machine.queue(call, workspace)
    seen["after_our_call"] = hip.hipGetLastError()
    seen |= machine.outcome(call)
    hip.hipSetDevice(99)
    seen["taken_twice"] = [hip.hipGetLastError(), hip.hipGetLastError()]
    return seen


def bad_launches(machine):
    """HIP's status for each mistake. None of them reaches a GPU."""
    kernel = next(kernels_of(machine.library, [machine.describe()["target"]]))
    module = machine.get(c_void_p, "hipModuleLoadData", c_void_p(kernel.image))
    function = machine.get(c_void_p, "hipModuleGetFunction", module, kernel.name)
    block = ctypes.create_string_buffer(4096)
    parameters = (c_void_p * 1)(ctypes.addressof(block))

    def launch(grid=(1, 1, 1), threads=(64, 1, 1), shared=0, values=parameters, extra=None):
        shape = map(ctypes.c_uint, (*grid, *threads, shared))
        return machine.hip.hipModuleLaunchKernel(function, *shape, None, values, extra)

    find = functools.partial(machine.hip.hipModuleGetFunction, byref(c_void_p()), module)
    return {
        "no workgroups": launch(grid=(0, 1, 1)),
        "no threads": launch(threads=(64, 0, 1)),
        "2^32 threads": launch(grid=(1 << 26, 1, 1)),
        "threads past HIP's limit": launch(threads=(64, 17, 1)),
        "threads past the kernel's limit": launch(threads=(1024, 1, 1)),
        "too much LDS": launch(shared=(64 << 10) + 1),
        "no arguments": launch(values=None),
        "both kinds of argument": launch(extra=parameters),
        "an empty name": find(b""),
        "an unknown name": find(b"absent"),
    }


def main(scenario, options):
    try:
        seen = globals()[scenario](Machine(**json.loads(options)))
    except CallError as error:
        seen = {"error": str(error)}
    except driver.GpuFaultError as error:
        seen = {"fault": str(error)}
    print(json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])
