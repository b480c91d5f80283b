"""The constants and structs of rocm_fa.h."""

import struct
from ctypes import Structure, c_char_p, c_int32, c_uint64, c_void_p

MESSAGE_SIZE = 2048

INVALID_ARGUMENT = 1
UNSUPPORTED = 2
OUT_OF_MEMORY = 7

TYPE_F16 = 1
TYPE_BF16 = 2
TYPE_F32 = 3
TYPE_BOOL = 4
TYPE_U8 = 5
TYPE_I8 = 6
TYPE_I16 = 7
TYPE_I32 = 8
TYPE_I64 = 9

CAUSAL = 1 << 0
WINDOW_LEFT = 1 << 1
WINDOW_RIGHT = 1 << 2
TOP_LEFT = 1 << 3
LITERAL_SCALE = 1 << 4
ROTARY_INTERLEAVED = 1 << 5
ROTARY_SAME_POSITION = 1 << 6

ROW_ALIGNMENT = 16
HEAD_DIM_STEP = 8
PAGE_SIZE_STEP = 16
ROTARY_DIM_STEP = 16
MAX_HEAD_DIM = 512
MAX_BACKWARD_HEAD_DIM = 256
MAX_SPLIT_HEAD_DIM = 256
MAX_TILE_ROW_STRIDE = 1 << 24
MAX_LENGTH = 1 << 29
MAX_COUNT = (1 << 31) - 1  # of batches or heads
MAX_SCALE = 2e38
MAX_SPLITS = 128

# The structs of each call are packed as bytes, which is many times faster than setting the fields
# of a ctypes.Structure.
STRUCT_SIZE = struct.Struct("=Q")
ADDRESS = struct.Struct("=Q")  # the first field of a tensor
TENSOR = struct.Struct("=Qi4x4q4q")  # data, type, shape, stride
EXECUTION = struct.Struct("=Qi4xQQQ")  # size, device, stream, workspace, workspace size
GEOMETRY = struct.Struct("=Qdqq")  # flags, scale, window_left, window_right
TUNING = struct.Struct("=dddq")  # softcap, mask_fill, dropout_p, splits
KERNEL = struct.Struct("=64s")


def _lay_out(*fields: str | struct.Struct) -> tuple[dict[str | struct.Struct, int], bytes]:
    """The offsets of a struct's tensors and runs of numbers, and its bytes with nothing set."""
    offsets, size = {}, STRUCT_SIZE.size
    for field in fields:
        offsets[field] = size
        size += TENSOR.size if isinstance(field, str) else field.size
    return offsets, STRUCT_SIZE.pack(size).ljust(size, b"\0")


# Tensors go by the names of rocm_fa.attention's arguments, where it has them.
ATTENTION_OFFSETS, BLANK_ATTENTION = _lay_out(
    *("q", "k", "v", "out", "lse"),
    GEOMETRY,
    *("lse_remainder", "cu_seqlens_q", "cu_seqlens_k"),
    *("leftpad_k", "seqused_k", "cache_batch_idx", "block_table"),
    *("new_k", "new_v", "rotary_cos", "rotary_sin"),
    *("alibi_slopes", "s_aux", "bias", "mask", "rng_state", "dropout_values"),
    TUNING,
    KERNEL,
)
GRADIENT_OFFSETS, BLANK_GRADIENTS = _lay_out("dout", "dlse", "dq", "dk", "dv", "dbias", "ds_aux")


class KernelInfo(Structure):
    _fields_ = (
        ("struct_size", c_uint64),
        ("target", c_char_p),
        ("name", c_char_p),
        ("image", c_void_p),
        ("image_size", c_uint64),
        ("type", c_int32),
        ("head_dim", c_int32),
        ("launches", c_uint64),
    )


class RuntimeInfo(Structure):
    _fields_ = (
        ("struct_size", c_uint64),
        ("path", c_char_p),
        ("origin", c_char_p),
        ("warning", c_char_p),
        ("handle", c_void_p),
        ("version", c_int32),
        ("device_count", c_int32),
    )


class DeviceInfo(Structure):
    _fields_ = (
        ("struct_size", c_uint64),
        ("name", c_char_p),
        ("architecture", c_char_p),
        ("target", c_char_p),
        ("chip", c_char_p),
        ("warning", c_char_p),
    )
