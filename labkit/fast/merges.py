"""Learning BPE's merges without counting everything again after each one."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import pairwise

from labkit.data.byte_pairs import Pair


def quick_merges(words: Mapping[bytes, int], n: int) -> list[Pair]:
    """Up to `n` merges, each of a most frequent pair. Of tied pairs, the one that sorts first is taken.

    An index says which words hold a pair, so a merge visits only those. A heap keeps the pairs in order.
    """
    spelt, times = [[bytes([byte]) for byte in word] for word in words], list(words.values())
    counts: Counter[Pair] = Counter()
    holders: defaultdict[Pair, set[int]] = defaultdict(set)
    for index, tokens in enumerate(spelt):
        for pair in pairwise(tokens):
            counts[pair] += times[index]
            holders[pair].add(index)
    heap = sorted((-count, pair) for pair, count in counts.items())
    merges: list[Pair] = []
    while heap and len(merges) < n:
        score, best = heapq.heappop(heap)
        if counts[best] != -score or not score:
            continue  # the count has changed since this entry was made
        merges.append(best)
        changes: defaultdict[Pair, int] = defaultdict(int)
        for index in holders.pop(best):
            tokens = spelt[index]
            for pair in pairwise(tokens):
                changes[pair] -= times[index]
            for place in range(len(tokens) - 1):
                if tuple(tokens[place : place + 2]) == best:
                    tokens[place : place + 2] = [b"".join(best)]
            for pair in pairwise(tokens):
                changes[pair] += times[index]
                holders[pair].add(index)
        for pair, change in changes.items():
            if change:
                counts[pair] += change
                heapq.heappush(heap, (-counts[pair], pair))
    return merges
