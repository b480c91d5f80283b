"""The gate on barriers: fails if any path reaches one with an access to LDS still in flight.

A fence asks for that wait, but LLVM can drop it at the head of a loop, when only the way back has
anything to wait for. Tests would show the race only on the paths that they take.
"""

import re

_LABEL = re.compile(r"\.LBB\w+")
_BARRIERS = ("s_barrier", "s_barrier_signal", "s_barrier_signal_isfirst")
# These move data between lanes. They queue with the accesses, but touch no memory.
_EXCHANGES = ("ds_bpermute", "ds_permute", "ds_swizzle")
# Other ways to LDS, which the walk does not follow: generic pointers, direct loads and calls.
_UNFOLLOWED = re.compile(r"flat_|global_load_lds|buffer_load.*\slds\b|s_swappc|s_call")


def find_fault(listing: str) -> str | None:
    """What is wrong with the barriers of the one kernel in an assembly listing."""
    for number, line in enumerate(_instructions(listing), 1):
        if _UNFOLLOWED.match(line):
            return (
                f"has `{_mnemonic(line)}` at line {number}, so its barriers cannot be checked. "
                "Inline every call, and reach LDS only through pointers known to be shared."
            )
    if numbers := find_open_barriers(listing):
        return (
            f"can reach the barrier at line {numbers[0]} with an access to LDS in flight, which is "
            "a race. Use the pinned compiler, or end the loop with arch::finish_shared_accesses()."
        )
    return None


def find_open_barriers(listing: str) -> list[int]:
    """The line numbers of the barriers that a wave can reach before its accesses have ended."""
    lines = _instructions(listing)
    labels = {line[:-1]: index for index, line in enumerate(lines) if line.endswith(":")}
    found = set()

    # Walk on from each access, counting the LDS instructions behind it. They complete in order, so
    # a wait that leaves no more than those has ended it. A later access has a walk of its own.
    pending = [(index + 1, 0) for index, line in enumerate(lines) if _is_access(line)]
    fewest: dict[int, int] = {}
    while pending:
        index, behind = pending.pop()
        if index == len(lines) or fewest.get(index, behind + 1) <= behind:
            continue
        fewest[index] = behind
        line = lines[index]
        left = _left_by_wait(line)
        if _is_access(line) or (left is not None and left <= behind):
            continue
        if _mnemonic(line) in _BARRIERS:
            found.add(index + 1)
        behind += line.startswith(_EXCHANGES)
        pending += [(after, behind) for after in _successors(lines, labels, index)]
    return sorted(found)


def _instructions(listing: str) -> list[str]:
    return [line.partition(";")[0].strip() for line in listing.split("\n")]


def _mnemonic(line: str) -> str:
    return line.split()[0] if line else ""


def _is_access(line: str) -> bool:
    return line.startswith("ds_") and not line.startswith(_EXCHANGES)


def _left_by_wait(line: str) -> int | None:
    """How many LDS instructions may be in flight after this one, if it waits for them."""
    if match := re.match(r"s_waitcnt\s.*lgkmcnt\((\d+)\)", line):
        return int(match[1])
    if match := re.match(r"s_wait_(?:\w+_)?dscnt\s+(\w+)", line):
        return int(match[1], 0) & 0x3F  # the other counter of a pair is in the high byte
    return None


def _successors(lines: list[str], labels: dict[str, int], index: int) -> list[int]:
    mnemonic = _mnemonic(lines[index])
    if mnemonic == "s_endpgm":
        return []
    if not mnemonic.startswith(("s_branch", "s_cbranch", "s_setpc")):
        return [index + 1]
    # A far jump has its label in the sum of the address, just before it.
    label = next(match[0] for line in lines[index::-1] if (match := _LABEL.search(line)))
    return [labels[label], index + 1] if mnemonic.startswith("s_cbranch") else [labels[label]]
