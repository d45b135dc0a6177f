"""The exercise `decoder-step`: a GRU decoder that attends to the encoder's memory."""

import torch
from torch import Tensor, nn

from labkit import models
from labkit.checks import Exercise, Trial, close, probes
from labkit_exercises.lab3.bidirectional_encoder import B, D, E, S, W, check_batch_first_gru, is_linear_in
from labkit_exercises.shared.batches import shaped
from labkit_exercises.shared.feedback import Feedback, first

T = 4
FEEDBACK = Feedback(
    off_spec=["context_fed_back", "query_is_old_state", "squashed_features"],
    many_queries="The attention got queries of shape {shape}, but it takes those of one step, (B, D). What calls it "
    "once for each step?",
    memory_batch_first="The attention got the memory as (B, S, 2E). Which axis does it expect first?",
    hidden_ignored="Changing `hidden` changed nothing. Where does your GRU get its initial hidden state?",
    state_not_carried="Two steps, and then two more from the `hidden` that you returned, differ from four steps at "
    "once, so the model would train but translate badly. Do you return the hidden state after the last step?",
    context_fed_back="The hidden state depends on the memory, as in 2b. Here the context vector goes only to the "
    "output projection.",
    query_is_old_state="Each step attends with the hidden state from before its word. Update the hidden state first.",
    wrong_query="Your alphas are not what the given attention returns for each step's new hidden state and the "
    "memory. Do you call the attention that you were given, with a different query at each step?",
    context_ignored="The attention runs, but its context vector never reaches the features.",
    state_ignored="The features come only from the context vector. The output projection needs the hidden state too.",
    squashed_features="Your output projection ends in an activation function, but this one should have none.",
    wrong_readout="The features are not a linear layer on each step's new hidden state and context vector. What goes "
    "into your output projection?",
)


class Decoder(nn.Module):
    for_each_step = staticmethod(models.recurrent.for_each_step)

    def __init__(self, width: int, enc_hid_dim: int, dec_hid_dim: int, attention: nn.Module) -> None:
        super().__init__()
        self.gru = nn.GRU(width, dec_hid_dim, batch_first=True)
        self.attention = attention
        self.readout = nn.Linear(dec_hid_dim + 2 * enc_hid_dim, width)

    def forward(self, embedded: Tensor, hidden: Tensor, memory: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        states, last = self.gru(embedded, hidden[None])
        contexts, alphas = self.for_each_step(self.attention, states, memory.transpose(0, 1))
        return self.readout(torch.cat([states, contexts], -1)), last[0], alphas


class _StrictAttention(models.SingleQueryAttention):
    """An attention that ends the check when its arguments are laid out wrongly."""

    def forward(self, hidden: Tensor, encoder_outputs: Tensor) -> tuple[Tensor, Tensor]:
        if hidden.dim() != 2:
            raise FEEDBACK.failure("many_queries", shape=tuple(hidden.shape))
        if encoder_outputs.shape[1] == S and len(encoder_outputs) == len(hidden) != S:
            raise FEEDBACK.failure("memory_batch_first")
        return super().forward(hidden, encoder_outputs)


def _probe(trial: Trial) -> None:
    attention = _StrictAttention(E, D, 8)
    module = trial.build(W, E, D, attention)

    def run(*inputs: Tensor) -> tuple[Tensor, ...]:
        batch, steps, _ = shape = inputs[0].shape
        result = trial.call(module, *inputs)
        return shaped(result, inputs, features=shape, hidden=(batch, D), alphas=(batch, steps, S))

    x = trial.randn(B, T, W)
    hidden = trial.randn(B, D).tanh()
    memory = 2 * trial.randn(B, S, 2 * E)
    check_batch_first_gru(trial, run, [x, hidden, memory])
    if trial.found("single_step", "bare_squeeze"):
        return
    features, last, alphas = run(x, hidden, memory)
    # The states have shape (B, T + 1, D).
    states = torch.stack([hidden, *(run(x[:, : t + 1], hidden, memory)[1] for t in range(T))], 1)
    contexts, weights = models.recurrent.for_each_step(attention, states, memory.transpose(0, 1))
    sources = states[:, 1:], contexts[:, 1:]
    is_linear = is_linear_in(features, *sources)
    key = first(
        hidden_ignored=close(run(x, -hidden, memory)[0], features),
        state_not_carried=not close(run(x[:, 2:], states[:, 2], memory)[0], features[:, 2:]),
        context_fed_back=not close(run(x, hidden, -memory)[1], last),
        query_is_old_state=close(alphas, weights[:, :-1]),
        wrong_query=not close(alphas, weights[:, 1:]),
        context_ignored=is_linear_in(features, sources[0]),
        state_ignored=is_linear_in(features, sources[1]),
        squashed_features=not is_linear
        and (is_linear_in(features.atanh(), *sources) or (features >= 0).all()),
        wrong_readout=not is_linear,
    )
    FEEDBACK.report(trial, key)
    if not trial.mistaken:
        probes.check_gradients(trial, module, run, {"embedded": x, "hidden": hidden, "memory": memory})


SIGNATURE = (
    "class (width, enc_hid_dim, dec_hid_dim, attention) with forward(embedded (B,T,W), hidden (B,D), "
    "memory (B,S,2E)) -> features (B,T,W), hidden (B,D), alphas (B,T,S)"
)
DECODER = Exercise("decoder-step", SIGNATURE, Decoder, _probe)
