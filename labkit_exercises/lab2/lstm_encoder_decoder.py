"""The exercises `lstm-encoder`, `lstm-decoder` and `attention-decoder`.

The answer is given a cell and an attention that record their calls, and the probes follow those calls.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from labkit.checks import Exercise, Trial, close, difference, probes
from labkit.checks.arguments import describe
from labkit_exercises.shared import batches, references
from labkit_exercises.shared.batches import check_edge, shaped
from labkit_exercises.shared.feedback import Feedback, first, wrong_return

State = tuple[Tensor, Tensor, Tensor]
LayerClass = Callable[..., nn.Module]
V, H, B, S, T = 11, 6, 3, 5, 4
FEEDBACK = Feedback(
    off_spec=["wrong_first_state__encoder"],
    wrong_step_count="For a word of {tokens} tokens, the cell that you were given ran {steps} times.",
    h_c_swapped="Each step gets the previous step's c as its h, and its h as its c.",
    state_not_carried="A step does not start from the h and c that the previous step returned, so earlier letters are "
    "forgotten. To which names does your loop assign the cell's results?",
    no_gradient="No gradient flows from one step back to the previous one. Look for .detach() or .data.",
    wrong_token="Step {step} should be the first to read token {step}, but it is not. Which position of the "
    "embeddings does each step take?",
    swapped_returns="You return c where h belongs, and h where c belongs.",
    stale_state="The h and c that you return are not those of the last step.",
    wrong_first_state__encoder="The first step's h and c are not zero.",
    wrong_memory__encoder="memory[:, s] is not the h that the cell returned for letter s. Do you keep c, or the h "
    "from before the step?",
    wrong_first_state="The first step does not start from the h and c in `state`, so the decoder loses the source.",
    wrong_memory="The state that you return should hold the encoder's memory, unchanged.",
    future_leak="The first step's logits depend on the last step. Over which axis do you normalize?",
    scores_from_wrong_state="A step's logits do not come from the h that the cell returned at that step. Do you use "
    "c, or the previous h?",
    attends_once="In {steps} steps the attention ran {calls} time(s), but each step has its own query.",
    wrong_query="The query is not the h that the step starts from. What do you pass to the attention first?",
    wrong_keys="The keys and the values should both be the encoder's whole memory.",
    context_unused="The context vector of a step does not reach that step's input to the cell.",
    wrong_weights="weights[:, :, t] is not what the attention returned at step t.",
)


def _unroll(cell: nn.Module, embeddings: Tensor, h: Tensor, c: Tensor) -> State:
    states = []
    for x in embeddings.unbind(1):
        h, c = cell(x, h, c)
        states.append(h)
    return torch.stack(states, 1), h, c


class LSTMEncoder(nn.Module):
    def __init__(self, vocabulary_size: int, hidden_size: int, cell: LayerClass) -> None:
        super().__init__()
        self.table = nn.Embedding(vocabulary_size, hidden_size)
        self.cell = cell(hidden_size, hidden_size)

    def forward(self, source: Tensor) -> State:
        embeddings = self.table(source)
        zeros = torch.zeros_like(embeddings[:, 0])
        return _unroll(self.cell, embeddings, zeros, zeros)


class LSTMDecoder(nn.Module):
    def __init__(self, vocabulary_size: int, hidden_size: int, cell: LayerClass) -> None:
        super().__init__()
        self.table = nn.Embedding(vocabulary_size, hidden_size)
        self.cell = cell(hidden_size, hidden_size)
        self.score = nn.Linear(hidden_size, vocabulary_size)

    def forward(self, tokens: Tensor, state: State) -> tuple[Tensor, State, None]:
        states, h, c = _unroll(self.cell, self.table(tokens), *state[1:])
        return self.score(states), (state[0], h, c), None


class AttentionDecoder(nn.Module):
    def __init__(
        self, vocabulary_size: int, hidden_size: int, cell: LayerClass, attention: LayerClass
    ) -> None:
        super().__init__()
        self.table = nn.Embedding(vocabulary_size, hidden_size)
        self.attention = attention(hidden_size)
        self.cell = cell(2 * hidden_size, hidden_size)
        self.score = nn.Linear(hidden_size, vocabulary_size)

    def forward(self, tokens: Tensor, state: State) -> tuple[Tensor, State, Tensor]:
        memory, h, c = state
        steps = []
        for x in self.table(tokens).unbind(1):
            context, weights = self.attention(h, memory, memory)
            h, c = self.cell(torch.cat([x, context[:, 0]], 1), h, c)
            steps.append((h, weights[:, :, 0]))
        states, rows = (torch.stack(part, 1) for part in zip(*steps, strict=True))
        return self.score(states), (memory, h, c), rows.transpose(1, 2)


class Call(NamedTuple):
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, Tensor]


class Spy:
    """Builds the answer with a cell and an attention that record what they see in its latest call."""

    def __init__(self, trial: Trial, attends: bool = False) -> None:
        steps: list[Call] = []
        lookups: list[Call] = []

        class Cell(references.LSTMCell):
            def forward(self, x: Tensor, h_prev: Tensor, c_prev: Tensor) -> tuple[Tensor, Tensor]:
                if x.dim() != 2 or not h_prev.shape == c_prev.shape == (len(x), H):
                    expected = "The cell takes one step, (B, input_size), (B, H), (B, H)"
                    raise ValueError(f"{expected}, but got {', '.join(map(describe, (x, h_prev, c_prev)))}.")
                steps.append(Call((x, h_prev, c_prev), super().forward(x, h_prev, c_prev)))
                return steps[-1].outputs

        class Attention(references.AdditiveAttention):
            def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
                if (queries.dim(), keys.dim(), values.dim()) != (2, 3, 3):
                    given = ", ".join(map(describe, (queries, keys, values)))
                    raise ValueError(f"The attention takes (B, H), (B, S, H), (B, S, H), but got {given}.")
                lookups.append(Call((queries, keys, values), super().forward(queries, keys, values)))
                return lookups[-1].outputs

        self.trial = trial
        self.steps = steps
        self.lookups = lookups
        self.module = trial.build(V, H, Cell, *([Attention] if attends else []))

    def __call__(self, *args: Any) -> Any:
        self.steps.clear()
        self.lookups.clear()
        return self.trial.call(self.module, *args)


def _check_unrolling(trial: Trial, spy: Spy, run: probes.Run, length: int, *state: Tensor) -> list[Tensor]:
    """Check the handling of batches, then follow the cell through the first word. Return that word's inputs."""
    tokens = torch.randint(4, V, (B, length), generator=trial.generator)
    tokens[0, 0] = V - 1
    batches.require_repeatable(trial, run, [tokens, *state])
    last = [x[-1:] for x in (tokens, *state)]
    check_edge(trial, "batch_of_one", run, *last)
    check_edge(trial, "single_step", run, tokens[:, :1], *state)
    if trial.mistaken:
        return []
    if not probes.same(run(*last), (x[-1:] for x in run(tokens, *state))):
        raise batches.batch_mixed(trial)
    word = [x[:1] for x in (tokens, *state)]
    run(*word)
    steps = list(spy.steps)
    if len(steps) != length:
        raise FEEDBACK.failure("wrong_step_count", tokens=length, steps=len(steps))
    for earlier, later in pairwise(steps):
        if not probes.same(later.inputs[1:], earlier.outputs):
            is_swapped = probes.same(later.inputs[1:], earlier.outputs[::-1])
            raise FEEDBACK.failure("h_c_swapped" if is_swapped else "state_not_carried")
    if not _depends_on(trial, steps[-1].outputs[0], steps[0].outputs[0]):
        FEEDBACK.report(trial, "no_gradient")
    for position in range(length):
        other = word[0].clone()
        other[0, position] = 4 + (other[0, position] - 3) % (V - 4)
        run(other, *word[1:])
        changed = [not close(new.inputs[0], old.inputs[0]) for new, old in zip(spy.steps, steps, strict=True)]
        if any(changed[:position]) or not changed[position]:
            raise FEEDBACK.failure("wrong_token", step=position)
    _, *returned = run(*word)[:3]
    if not probes.same(returned, spy.steps[-1].outputs):
        is_swapped = probes.same(returned, spy.steps[-1].outputs[::-1])
        FEEDBACK.report(trial, "swapped_returns" if is_swapped else "stale_state")
    return word


def _depends_on(trial: Trial, output: Tensor, source: Tensor) -> bool:
    (gradient,) = probes.gradients(trial, output, [source])
    return gradient is not None and bool(gradient.any())


def _probe_encoder(trial: Trial) -> None:
    spy = Spy(trial)

    def run(source: Tensor) -> tuple[Tensor, ...]:
        state = len(source), H
        return shaped(spy(source), [source], memory=(*source.shape, H), h=state, c=state)

    if word := _check_unrolling(trial, spy, run, S):
        if not close(run(*word)[0], torch.stack([step.outputs[0] for step in spy.steps], 1)):
            FEEDBACK.report(trial, "wrong_memory__encoder")
        if any(start.any() for start in spy.steps[0].inputs[1:]):
            FEEDBACK.report(trial, "wrong_first_state__encoder")
        probes.check_gradients(trial, spy.module, lambda: run(*word), {})


def _probe_decoder(trial: Trial, attends: bool = False) -> None:
    spy = Spy(trial, attends)

    def run(tokens: Tensor, memory: Tensor, h: Tensor, c: Tensor) -> tuple[Tensor, ...]:
        inputs = tokens, memory, h, c
        result = spy(tokens, (memory, h, c))
        if not isinstance(result, tuple | list) or len(result) != 3:
            wanted = f"the logits, the state and {'the weights' if attends else 'None'}"
            raise wrong_return(result, wanted)
        logits = shaped(result[0], inputs, logits=(*tokens.shape, V))
        memory, h, c = shaped(result[1], inputs, memory=memory.shape, h=h.shape, c=c.shape)
        weights = shaped(result[2], inputs, weights=(len(tokens), S, tokens.size(1))) if attends else ()
        return *logits, h, c, memory, *weights

    if not (word := _check_unrolling(trial, spy, run, T, trial.randn(B, S, H), *trial.randn(2, B, H))):
        return
    tokens, memory, h, c = word
    logits, _, _, new_memory, *weights = run(tokens, *(x.clone().requires_grad_() for x in (memory, h, c)))
    if not probes.same(spy.steps[0].inputs[1:], (h, c)):
        FEEDBACK.report(trial, "wrong_first_state")
    if not close(new_memory, memory):
        FEEDBACK.report(trial, "wrong_memory")
    own_state = [_depends_on(trial, logits[:, t], step.outputs[0]) for t, step in enumerate(spy.steps)]
    key = first(
        softmax_before_ce=batches.are_probabilities(logits),
        future_leak=_depends_on(trial, logits[:, 0], spy.steps[-1].outputs[0]),
        scores_from_wrong_state=logits.requires_grad and not all(own_state),
    )
    FEEDBACK.report(trial, key)
    if attends:
        _check_attention_calls(trial, spy, memory, weights[0])
    probes.check_gradients(trial, spy.module, partial(run, tokens, memory), {"h": h, "c": c})


def _check_attention_calls(trial: Trial, spy: Spy, memory: Tensor, weights: Tensor) -> None:
    if len(spy.lookups) != len(spy.steps):
        raise FEEDBACK.failure("attends_once", steps=len(spy.steps), calls=len(spy.lookups))
    for lookup, step in zip(spy.lookups, spy.steps, strict=True):
        key = first(
            wrong_query=difference(step.inputs[1], lookup.inputs[0]),
            wrong_keys=difference((memory, memory), lookup.inputs[1:]),
            context_unused=not _depends_on(trial, step.inputs[0], lookup.outputs[0]),
        )
        FEEDBACK.report(trial, key)
    if difference(torch.cat([lookup.outputs[1] for lookup in spy.lookups], 2), weights):
        FEEDBACK.report(trial, "wrong_weights")


FORBIDDEN = (nn.LSTM, nn.LSTMCell)
BUILT = "class (vocabulary_size, hidden_size, cell{}) with forward"
ENCODES = "(source (B,S)) -> memory (B,S,H), h, c"
DECODES = "(tokens (B,T), (memory, h, c)) -> scores (B,T,V), (memory, h, c), "
ENCODER = Exercise("lstm-encoder", BUILT.format("") + ENCODES, LSTMEncoder, _probe_encoder, FORBIDDEN)
DECODER = Exercise(
    "lstm-decoder", BUILT.format("") + DECODES + "None", LSTMDecoder, _probe_decoder, FORBIDDEN
)
ATTENTION_DECODER = Exercise(
    "attention-decoder",
    BUILT.format(", attention") + DECODES + "weights (B,S,T)",
    AttentionDecoder,
    partial(_probe_decoder, attends=True),
    FORBIDDEN,
)
