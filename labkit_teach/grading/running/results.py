"""An exercise's result is a dictionary with a verdict, the tags of its mistakes and a message for the student."""

from typing import Any

Result = dict[str, Any]

# From worst to best. "failed" means that the course or the machine is at fault, and no later attempt replaces it.
VERDICTS = ("undefined", "unanswered", "wrong", "off-spec", "correct", "failed")
LIMITS = {
    "timeout": "ran out of time. Is there a loop that never ends?",
    "memory": "used more memory than the limit.",
    "kernel_died": "ended the kernel.",
}


def wrong(exercise: str, tag: str, text: str, review: str = "") -> Result:
    """Return the result of a wrong answer. `review` is a key of `review.REASONS`, if a person should look."""
    message = f"✗ {exercise}: {text} [{tag}]"
    return {"verdict": "wrong", "mistakes": [tag], "message": message, "review": review}


def failed(exercise: str, fault: str) -> Result:
    """Return the result of an exercise that could not be graded. Only staff see `fault`, which may quote a case."""
    message = f"{exercise} has not been graded, because the grader did not work. That is not your fault."
    return {"verdict": "failed", "mistakes": [], "message": message, "fault": fault}


def is_final(result: Result) -> bool:
    return result["verdict"] in ("correct", "failed")


def hit_a_limit(result: Result) -> bool:
    return any(tag in LIMITS for tag in result.get("mistakes", ()))


def is_answered(result: Result) -> bool:
    """Return whether there is an answer, right or wrong, that stays within the limits."""
    return result["verdict"] in ("correct", "off-spec", "wrong") and not hit_a_limit(result)


def rank(result: Result) -> tuple[int, float, bool]:
    """Order results from worst to best: by verdict, by points for cases, and by whether the code ran properly."""
    ran_properly = not (result.get("name_error") or result.get("review"))
    return VERDICTS.index(result["verdict"]), result.get("share") or 0, ran_properly


def share_of_points(result: Result, off_spec: float) -> float:
    """Return the share of an exercise's points that a result earns. A check with points by case gives its own."""
    if result.get("share") is not None:
        return result["share"]
    return {"correct": 1, "off-spec": off_spec}.get(result["verdict"], 0)
