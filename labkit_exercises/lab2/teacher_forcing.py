"""The exercise `teacher-forcing`: the loss of a decoder that is fed the true previous tokens."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from labkit.checks import Cases, Exercise, Trial, close, probes
from labkit.data.text import BOS, EOS, PAD
from labkit_exercises.lab2.scripted_model import NO_START_TOKEN, SOURCE, VOCABULARY, Decoder, Encoder
from labkit_exercises.shared.batches import are_probabilities, check_edge, reaches
from labkit_exercises.shared.feedback import Feedback, first

TARGET = torch.tensor([[9, 7, 5, EOS, PAD, PAD], [8, EOS, PAD, PAD, PAD, PAD], [4, 9, 9, 12, 6, EOS]])
FEEDBACK = Feedback(
    swapped_returns="You return the logits first, but the loss should come first.",
    unshifted_targets="The decoder is fed the very token that it must predict, so it will only learn to copy.",
    no_start_token=NO_START_TOKEN + " It was fed {fed}.",
    state_not_carried="Every call of the decoder starts again from the encoder's state.",
    wrong_shift="For the target {target}, the decoder was fed {fed}. Which token comes before each target token?",
    wrong_scores="The decoder is fed the right tokens, but your logits at position t are not those of step t.",
    pad_in_loss="The padding counts in your loss, so the model is rewarded for predicting it.",
    pad_in_loss__count="The padding adds nothing to your sum, but it is counted when you divide.",
    sentence_mean="You average over words, but every token should count equally.",
    end_not_scored="The end token is left out of the loss, so the model cannot learn to stop.",
    wrong_values="Your logits are right. Are those at position t compared with target[:, t]? A reshape cannot swap "
    "axes.",
    no_gradient="No gradient flows from the loss to the decoder. Look for .item() or .detach().",
)


def teacher_forcing(
    encoder: Callable, decoder: Callable, source: Tensor, target: Tensor
) -> tuple[Tensor, Tensor]:
    logits = decoder(F.pad(target[:, :-1], (1, 0), value=BOS), encoder(source))[0]
    return F.cross_entropy(logits.flatten(0, 1), target.flatten(), ignore_index=PAD), logits


def _compare(trial: Trial, source: Tensor, target: Tensor) -> None:
    decoder = Decoder(trial)
    result = trial.call(trial.answer, Encoder(), decoder, source, target)
    loss, logits = probes.tensors(result, "the loss", "logits")
    if loss.dim() == 3 and logits.numel() == 1:
        raise FEEDBACK.failure("swapped_returns")
    probes.expect_shape(logits, (*target.shape, VOCABULARY), "the logits", [source, target])
    probes.expect_shape(loss.squeeze(), (), "the loss", [source, target])
    source_token, *fed = max(decoder.histories, key=len, default=[4])
    right = teacher_forcing(Encoder(), decoder, source, target)[1]
    is_real = target != PAD
    if not any(close(logits[is_real], form[is_real]) for form in (right, right.log_softmax(-1))):
        wanted = TARGET[source_token - 4].tolist()
        key = first(
            softmax_before_ce=are_probabilities(logits),
            unshifted_targets=fed == wanted,
            no_start_token=fed[:1] != [BOS],
            state_not_carried=len(fed) == 1,
            wrong_shift=fed[1 : len(wanted)] != wanted[:-1],
        )
        raise FEEDBACK.failure(key or "wrong_scores", fed=fed, target=wanted)
    losses = F.cross_entropy(right.mT, target, reduction="none")  # (B, T)
    mistakes = FEEDBACK.mistakes(
        pad_in_loss=losses.mean(),
        pad_in_loss__count=(losses * is_real).mean(),
        sum_not_mean=losses[is_real].sum(),
        sentence_mean=((losses * is_real).sum(1) / is_real.sum(1)).mean(),
        end_not_scored=losses[is_real & (target != EOS)].mean(),
        softmax_before_ce=F.cross_entropy(right.softmax(-1)[is_real], target[is_real]),
    )
    probe = Cases([target], mistakes, returns="the loss")
    if not probe(trial, lambda _: losses[is_real].mean(), lambda _: loss.item()):
        FEEDBACK.explain(trial, "wrong_values")
    elif not reaches(trial, loss, decoder.noise):
        FEEDBACK.report(trial, "no_gradient")


def _probe(trial: Trial) -> None:
    _compare(trial, SOURCE[:3], TARGET)
    if not trial.mistaken:
        check_edge(trial, "batch_of_one", _compare, trial, SOURCE[:1], TARGET[:1])


SIGNATURE = "function (encoder, decoder, source (B,S), target (B,T)) -> loss, scores (B,T,V)"
FORCING = Exercise("teacher-forcing", SIGNATURE, teacher_forcing, _probe)
