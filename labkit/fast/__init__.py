"""Speed-ups. Each stands in for something plain in the lesson, and gives its result or steps aside."""

from labkit.fast.cache import with_cache
from labkit.fast.merges import quick_merges
from labkit.fast.rows import top_k
from labkit.fast.stand_ins import sped_up

__all__ = ["quick_merges", "sped_up", "top_k", "with_cache"]
