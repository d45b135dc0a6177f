"""The exercises `bilstm-tagger` and `padded-tagger`. They change one word, and see which logits respond."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_packed_sequence

from labkit.checks import Exercise, Trial, close, probes, weights
from labkit.data.text import PAD
from labkit.models.recurrent import pack
from labkit.models.tagging import BiLSTM
from labkit_exercises.shared.batches import MIXED, are_probabilities, require_repeatable, shaped
from labkit_exercises.shared.feedback import Feedback
from labkit_exercises.shared.masks import real_tokens

WORDS, WIDTH, HIDDEN, TAGS = 23, 8, 9, 5
LENGTHS = (3, 7, 1, 6)
FEEDBACK = Feedback(
    off_spec=["not_bidirectional"],
    softmax_wrong_axis="Your logits are normalized over the sentences or over the words. Return raw logits.",
    batch_time_swapped="A word's logits depend on the other sentences and not on its neighbours, so your LSTM runs "
    "along the batch. Which axis does nn.LSTM take for time?",
    batch_time_swapped__unpacked="Your logits are (T, B, n_tags). Unpacking has a batch_first argument too.",
    batch_concatenated=MIXED + " Do you join the sentences into one long sequence?",
    view_for_transpose=MIXED + " Do you use a view or reshape to swap two axes?",
    batch_mixed=MIXED + " Is the batch the first axis throughout, and does it keep its order?",
    not_bidirectional="A word's logits do not depend on both of its neighbours. Does your LSTM read in both "
    "directions?",
    needs_sorted_lengths="It works only if the longest sentence comes first. {failure.text}",
    unknown_as_padding="A sentence that contains <unk> loses its last word. Which ids do your lengths count?",
    reads_padding="A sentence of {length} word(s) gets different logits in a padded batch than alone. Where does your "
    "backward LSTM start, and do your lengths count every id except 0?",
    wrong_step="All the words of a sentence get the same logits. Classify the hidden state at every position.",
)


def _changed_positions(after: Tensor, before: Tensor) -> Tensor:
    return (after - before).abs().amax(-1) > 1e-5


def _probe_bilstm(trial: Trial) -> None:
    module = trial.build(WIDTH, HIDDEN, TAGS, 1)

    def run(vectors: Tensor) -> tuple[Tensor, ...]:
        return shaped(trial.call(module, vectors), [vectors], logits=(*vectors.shape[:2], TAGS))

    vectors = trial.randn(3, 6, WIDTH)
    require_repeatable(trial, run, [vectors])
    (logits,) = run(vectors)
    if are_probabilities(logits):
        FEEDBACK.report(trial, "softmax_before_ce")
    if any(are_probabilities(each, axis) for each in (logits, logits.exp()) for axis in (0, 1)):
        raise FEEDBACK.failure("softmax_wrong_axis")

    def response(position: int) -> Tensor:
        changed = vectors.clone()
        changed[1, position] += 3 * trial.randn(WIDTH)
        return _changed_positions(run(changed)[0], logits)  # (B, T)

    middle = response(2)
    if middle[:, 2].all() and middle.sum() == len(vectors):
        FEEDBACK.report(trial, "batch_time_swapped")
    elif (middle | response(0) | response(-1))[[0, 2]].any():
        FEEDBACK.report(trial, "view_for_transpose" if trial.watch.saw("scramble") else "batch_concatenated")
    elif not middle[1, [1, 3]].all():
        FEEDBACK.report(trial, "not_bidirectional")
    for small, case in ((vectors[:1], "a batch of one"), (vectors[:, :1], "sentences of one word")):
        probes.report_edge(trial, probes.failure_of(run, small), case, "edge_shape")
    probes.check_gradients(trial, module, run, {"the vectors": vectors})
    if weights.count(trial.build(WIDTH, HIDDEN, TAGS, 2)) == weights.count(module):
        FEEDBACK.report(trial, "argument_ignored__size", name="`layers`")


class WordTagger(nn.Module):
    def __init__(self, n_words: int, width: int, hidden_size: int, n_tags: int) -> None:
        super().__init__()
        self.table = nn.Embedding(n_words, width)
        self.lstm = nn.LSTM(width, hidden_size, batch_first=True, bidirectional=True)
        self.score = nn.Linear(2 * hidden_size, n_tags)

    def forward(self, words: Tensor) -> Tensor:
        states, _ = self.lstm(pack(self.table(words), (words != PAD).sum(1)))
        return self.score(pad_packed_sequence(states, batch_first=True, total_length=words.size(1))[0])


def _reads_last_word(run: probes.Run, words: Tensor) -> bool:
    changed = words.clone()
    changed[0, LENGTHS[0] - 1] = 3 if words[0, LENGTHS[0] - 1] == 2 else 2
    return bool(_changed_positions(run(changed)[0], run(words)[0]).any())


def _probe_padded(trial: Trial) -> None:
    module = trial.build(WORDS, WIDTH, HIDDEN, TAGS)
    is_real = real_tokens(LENGTHS)
    words = torch.randint(2, WORDS, is_real.shape, generator=trial.generator) * is_real
    words[[0, 3], [1, 0]] = torch.tensor([1, WORDS - 1])  # the lowest and the highest id

    def run(words: Tensor) -> tuple[Tensor]:
        result = trial.call(module, words)
        if getattr(result, "shape", None) == (*words.shape[::-1], TAGS) != (*words.shape, TAGS):
            raise FEEDBACK.failure("batch_time_swapped__unpacked")
        (logits,) = shaped(result, [words], logits=(*words.shape, TAGS))
        return (logits.where(words[..., None] != PAD, 0),)  # the logits at the padding may be anything

    if (failure := probes.failure_of(run, words)) and not probes.failure_of(run, words[[1, 3, 0, 2]]):
        raise FEEDBACK.failure("needs_sorted_lengths", failure=failure)
    require_repeatable(trial, run, [words])
    (logits,) = run(words)
    if are_probabilities(logits[is_real]):
        FEEDBACK.report(trial, "softmax_before_ce")
    if _reads_last_word(run, words.clamp(min=2) * is_real) and not _reads_last_word(run, words):
        raise FEEDBACK.failure("unknown_as_padding")
    others = ((words - 1) % (WORDS - 2) + 2) * is_real
    if probes.mixes_batch(run, [words], [others]) or probes.depends_on_place(run, [words]):
        raise FEEDBACK.failure("batch_mixed")
    for row, length in enumerate(LENGTHS):
        alone = words[row : row + 1, :length]
        if failure := probes.failure_of(run, alone):
            return probes.report_edge(trial, failure, "a batch of one", "batch_of_one")
        if not close(run(alone)[0][0], logits[row, :length]):
            raise FEEDBACK.failure("reads_padding", length=length)
    changed = words.clone()
    changed[1, 3] = others[1, 3]
    if not _changed_positions(run(changed)[0], logits)[1, [2, 4]].all():
        FEEDBACK.report(trial, "not_bidirectional")
    if close(logits[1], logits[1, 0]):
        FEEDBACK.report(trial, "wrong_step")
    probes.check_gradients(trial, module, lambda: run(words), {})
    sizes = {"n_words": WORDS, "width": WIDTH, "hidden_size": HIDDEN}
    for name, size in sizes.items():
        if weights.count(trial.build(*(sizes | {name: size + 2}).values(), TAGS)) == weights.count(module):
            FEEDBACK.report(trial, "argument_ignored__size", name=name)


BILSTM_SIGNATURE = (
    "class (input_size, hidden_size, n_tags, layers=1) with forward(vectors (B,T,D)) -> (B,T,n_tags)"
)
PADDED_SIGNATURE = "class (n_words, width, hidden_size, n_tags) with forward(words (B,T)) -> (B,T,n_tags)"
BILSTM = Exercise("bilstm-tagger", BILSTM_SIGNATURE, BiLSTM, _probe_bilstm)
PADDED = Exercise("padded-tagger", PADDED_SIGNATURE, WordTagger, _probe_padded)
