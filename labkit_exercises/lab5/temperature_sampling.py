"""The exercise `temperature-sampling`: autoregressive generation with a temperature."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from labkit.checks import Exercise, Trial, probes
from labkit_exercises.shared.feedback import Feedback, first, wrong_return

PROBABILITIES = (0.6, 0.25, 0.1, 0.05)
PROMPT, BLOCK, DRAWS = [3, 1], 3, 300

FEEDBACK = Feedback(
    not_cropped="The model was given more than `block` tokens, so it has too few positions.",
    wrong_context="The model does not get the latest `block` tokens, new ones included.",
    wrong_position="Your tokens do not follow the model's logits at the last position.",
    greedy=f"In {DRAWS} steps you always took the likeliest token. Sample one instead.",
    wrong_temperature="At a temperature of {temperature}, the likeliest token should come {expected:.0%} of the time, "
    "but came {share:.0%}. What is divided by the temperature, and is that before the one softmax?",
)


def generate(
    model: Callable[[Tensor], Tensor], ids: Tensor, length: int, block: int, temperature: float
) -> Tensor:
    for _ in range(length):
        logits = model(ids[:, -block:])[:, -1] / temperature
        ids = torch.cat([ids, torch.distributions.Categorical(logits=logits).sample()[:, None]], 1)
    return ids


class _CountingModel(nn.Module):
    """After token n, it gives n + 1 the first of the PROBABILITIES, n + 2 the second, and so on, modulo 4."""

    def __init__(self, sharpness: float) -> None:
        super().__init__()
        logits = sharpness * torch.tensor(PROBABILITIES).log() + 0.7
        self.table = nn.Parameter(torch.stack([logits.roll(n + 1) for n in range(len(PROBABILITIES))]))
        self.contexts: list[list[int]] = []

    def forward(self, ids: Tensor) -> Tensor:
        self.contexts.append(ids[0].tolist())
        return self.table[ids]


def _generate(trial: Trial, model: nn.Module, length: int, temperature: float) -> Tensor:
    prompt = torch.tensor([PROMPT])
    ids = trial.call(trial.answer, model.eval(), prompt, length, BLOCK, temperature)
    if not torch.is_tensor(ids) or ids.is_floating_point():
        raise wrong_return(ids, "a tensor of ids")
    probes.expect_shape(ids, (1, len(PROMPT) + length), "the prompt with its new tokens", [prompt, length])
    return ids[0]


def _probe(trial: Trial) -> None:
    deterministic = _CountingModel(40)
    ids = _generate(trial, deterministic, 5, 1.0).tolist()
    if deterministic.contexts != [ids[:end][-BLOCK:] for end in range(len(PROMPT), len(ids))]:
        is_too_long = any(len(context) > BLOCK for context in deterministic.contexts)
        raise FEEDBACK.failure("not_cropped" if is_too_long else "wrong_context")
    for temperature in (0.4, 20.0):
        steps = _generate(trial, _CountingModel(1), DRAWS, temperature)[1:].diff() % len(PROBABILITIES)
        share = (steps == 1).float().mean().item()
        expected = (torch.tensor(PROBABILITIES).log() / temperature).softmax(0)[0].item()
        standard_error = (expected * (1 - expected) / DRAWS) ** 0.5
        key = first(
            wrong_position=ids != [3, 1, 2, 3, 0, 1, 2] and share < 0.3,
            greedy=share == 1,
            wrong_temperature=abs(share - expected) > 5 * standard_error,
        )
        FEEDBACK.stop(key, temperature=temperature, expected=expected, share=share)


SIGNATURE = "function (model, ids (1,T), length, block, temperature) -> (1,T+length)"
SAMPLING = Exercise("temperature-sampling", SIGNATURE, generate, _probe)
