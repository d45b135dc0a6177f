"""The exercise `next-token-windows`: cut a stream of ids into a language model's inputs and targets."""

from labkit.checks import Cases, Exercise, Mistake


def windows(ids: list[int], block: int, stride: int) -> list[tuple[list[int], list[int]]]:
    spans = (ids[start : start + block + 1] for start in range(0, len(ids), stride))
    return [(span[:-1], span[1:]) for span in spans if len(span) > block]


MISTAKES = [
    Mistake(
        "unshifted_targets",
        lambda *case: [(x, x) for x, _ in windows(*case)],
        "Each target is the token that the model has just read, so it would learn to copy.",
    ),
    Mistake("results_swapped", lambda *case: [(y, x) for x, y in windows(*case)], "Your targets come first."),
    Mistake(
        "last_window_dropped",
        lambda ids, *sizes: windows(ids[:-1], *sizes),
        "You stop one token early, and lose the last full example.",
    ),
    Mistake("argument_ignored", lambda ids, block, _: windows(ids, block, 1), "The stride changes nothing."),
]
IDS = [5, 9, 6, 12, 7, 8, 13, 10, 11]
CASES = [(IDS[:4], 2, 1), (IDS[:7], 3, 3), (IDS, 3, 2), (IDS[:3], 3, 1)]
SIGNATURE = "function (ids, block, stride) -> a list of (inputs, targets)"
WINDOWS = Exercise("next-token-windows", SIGNATURE, windows, Cases(CASES, MISTAKES))
