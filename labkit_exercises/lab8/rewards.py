"""The checks of reinforcement learning: generating answers, a verifiable reward, advantages and the policy gradient."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from labkit.checks import Cases, Exercise, Trial, probes
from labkit.checks.comparison import plain
from labkit_exercises.lab8.answer_losses import Rows
from labkit_exercises.shared.batches import one_tensor
from labkit_exercises.shared.feedback import Feedback, compare

END = 14
PROBABILITIES = (0.6, 0.3, 0.1, 0.0, 0.0, 0.0, 0.0)
FEEDBACK = Feedback(
    end_dropped="Your answers stop before `end`. That token should be part of the answer.",
    not_cut="Your answers continue after `end`.",
    stopped_together="When one row reaches `end`, you stop all the rows.",
    prompt_kept="Your answers begin with their prompts.",
    wrong_position="You read the first position's logits. Which position predicts the new token?",
    not_sampled="With greedy=False, all 500 rows got the same token. Each row should be sampled separately.",
    wrong_chances="Tokens with probabilities 0.6, 0.3 and 0.1 were sampled with frequencies {shares}. Check the "
    "distribution that you sample from.",
    right_answer_refused="The right answers {answers} to {prompts} get the rewards {rewards}. Do you leave out the "
    "prompt's first and last ids, keep repeated digits, and expect END?",
    not_zero_or_one="For {prompt}, the answer {answer} gets a reward of {reward:.3g}. A reward should be 0 or 1.",
    order_ignored="For {prompt}, you reward {answer}, whose digits are not in ascending order.",
    digits_ignored="For {prompt}, you reward {answer}, whose digits are not those of the prompt.",
    repeats_ignored="For {prompt}, you reward {answer}. Each digit must occur as often as it does in the prompt.",
    end_ignored="For {prompt}, you reward {answer}, which never ends.",
    length_ignored="For {prompt}, you reward {answer}, which has too few or too many digits.",
    batch_baseline="You subtract the mean of the whole batch, not of each group.",
    groups_mixed="A reward is compared with the mean of other rows than its group's. A group's rows are adjacent.",
    wrong_sign="The best answers get the lowest advantages. Check the sign.",
    divided_by_spread="You divide by the group's standard deviation, as GRPO does. Here we only subtract the mean.",
    wrong_samples="For 3 prompts and a group of 4, you sample {count} answers. Sample 4 for each prompt, once.",
    no_gradient=f"No gradient reaches the log-probabilities. {probes.DETACHED}",
    wrong_sign__loss="Minimizing your loss makes the better answers less likely. Check the sign.",
    sum_not_mean="Your loss is the sum over the rows, not their mean.",
    sum_not_mean__prompts="You divide by the number of prompts, not by the number of rows.",
    no_baseline="You weight each answer by its reward, not by its advantage.",
    groups_mixed__loss="A group contains different prompts. The copies of each prompt should be adjacent.",
    not_logs="You weight the probabilities, not their logs.",
    mean_too_early="The gradient is zero. Is each advantage multiplied only by its own answer's log-probability?",
    wrong_values="The gradient of your loss is wrong. Check how the advantages weight the log-probabilities.",
)
WRONG_ANSWERS = {
    "order_ignored": [[4, 1, 4, 7, END], [7, 4, 4, 1, END]],
    "digits_ignored": [[2, 2, 2, 2, END], [1, 4, 4, 8, END]],
    "repeats_ignored": [[1, 1, 4, 7, END]],
    "end_ignored": [[1, 4, 4, 7, 9], [1, 4, 4, 7]],
    "length_ignored": [[1, 4, 7, END], [1, 4, END], [1, 4, 4, 7, 7, END], [END]],
}


def _generate(model: Callable, ids: Tensor, limit: int, greedy: bool = True, position: int = -1) -> Tensor:
    for _ in range(limit):
        logits = model(ids)[:, position]
        ids = torch.hstack([ids, logits.argmax(1, True) if greedy else logits.softmax(1).multinomial(1)])
    return ids[:, -limit:]


def _cut(rows: Tensor, end: int, kept: int = 1) -> Rows:
    return [row[: row.index(end) + kept] if end in row else row for row in rows.tolist()]


@torch.no_grad()
def write_answers(model: Callable, prompts: Tensor, end: int, limit: int, greedy: bool) -> Rows:
    return _cut(_generate(model, prompts, limit, greedy), end)


class _Adder(nn.Module):
    """A model that predicts the sum of the ids so far, modulo 7, or less probably the two numbers after it."""

    def __init__(self) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.tensor(PROBABILITIES).log().clamp(min=-30) + 2)

    def forward(self, ids: Tensor) -> Tensor:
        return self.logits[(torch.arange(7, device=ids.device) - ids.cumsum(1)[:, :, None]) % 7]


def _shortest(rows: Rows) -> Rows:
    return [row[: min(map(len, rows))] for row in rows]


def _probe_writing(trial: Trial) -> None:
    mistakes = FEEDBACK.mistakes(
        end_dropped=lambda model, ids, end, n, _: _cut(_generate(model, ids, n), end, kept=0),
        not_cut=lambda model, ids, end, n, _: _generate(model, ids, n),
        stopped_together=lambda *case: _shortest(write_answers(*case)),
        prompt_kept=lambda model, ids, end, n, _: _cut(torch.hstack([ids, _generate(model, ids, n)]), end),
        wrong_position=lambda model, ids, end, n, _: _cut(_generate(model, ids, n, position=0), end),
    )
    model = _Adder()
    prompts = torch.tensor([[1, 0, 0], [3, 0, 0], [2, 1, 1], [0, 1, 1]])
    if not Cases([(model, prompts, 4, 5, True), (model, prompts[:1], 6, 2, True)], mistakes)(trial):
        return
    rows = plain(trial.call(trial.answer, model, torch.zeros(500, 2, dtype=torch.long), 6, 2, False))
    for step in range(2):
        offsets = [row[step] - sum(row[:step]) for row in rows if len(row) == 2]
        shares = [offsets.count(offset) / 500 for offset in range(3)]
        if max(shares) == 1:
            raise FEEDBACK.failure("not_sampled")
        if any(abs(share - p) > 0.11 for share, p in zip(shares, PROBABILITIES, strict=False)):
            raise FEEDBACK.failure("wrong_chances", shares=shares)  # 0.11 is five standard errors


def sorting_reward(prompts: Rows, answers: Rows) -> Tensor:
    return torch.tensor([float(a == [*sorted(p[1:-1]), END]) for p, a in zip(prompts, answers, strict=True)])


def _probe_reward(trial: Trial) -> None:
    def run(prompts: Rows, answers: Rows) -> list[float]:
        result = trial.call(trial.answer, prompts, answers)
        rewards = one_tensor(result, (len(prompts),), "the rewards", [prompts, answers])
        return rewards.tolist()

    prompt = [12, 4, 1, 4, 7, 13]
    prompts = [prompt, [12, 9, 0, 13]]
    answers = [[1, 4, 4, 7, END], [0, 9, END]]
    if (rewards := run(prompts, answers)) != [1, 1]:
        raise FEEDBACK.failure("right_answer_refused", prompts=prompts, answers=answers, rewards=rewards)
    for tag, answers in WRONG_ANSWERS.items():
        for answer, reward in zip(answers, run([list(prompt) for _ in answers], answers), strict=True):
            if reward:
                key = tag if reward == 1 else "not_zero_or_one"
                raise FEEDBACK.failure(key, prompt=prompt, answer=answer, reward=reward)


def group_advantages(rewards: Tensor, group: int) -> Tensor:
    return rewards - rewards.view(-1, group).mean(1).repeat_interleave(group)


def _standardized(correction: int, eps: float, rewards: Tensor, group: int) -> Tensor:
    deviations = rewards.view(-1, group).std(1, correction=correction) + eps
    return group_advantages(rewards, group) / deviations.repeat_interleave(group)


ADVANTAGE_MISTAKES = FEEDBACK.mistakes(
    batch_baseline=lambda r, g: r - r.mean(),
    groups_mixed=[
        lambda r, g: r - r.view(g, -1).mean(0).repeat(g),
        lambda r, g: r - r.view(-1, g).mean(1).repeat(g),
        lambda r, g: (r.view(-1, g) - r.view(-1, g).mean(0)).flatten(),
        lambda r, g: group_advantages(r, len(r) // g),
    ],
    wrong_sign=lambda r, g: -group_advantages(r, g),
)
STANDARDIZED = [partial(_standardized, correction, eps) for correction in (0, 1) for eps in (0, 1e-8, 1e-4)]
ADVANTAGE_CASES = Cases(
    lambda trial: [(torch.tensor([1.0, 0, 1, 1, 0, 0]), 2), (trial.randn(12), 4)],
    ADVANTAGE_MISTAKES + FEEDBACK.mistakes("off-spec", divided_by_spread=STANDARDIZED),
)


def policy_gradient_loss(
    prompts: Rows,
    group: int,
    write: Callable,
    reward: Callable,
    advantages: Callable,
    log_probability: Callable,
) -> Tensor:
    rows = [prompts[i // group] for i in range(len(prompts) * group)]
    answers = write(rows)
    return -log_probability(rows, answers) @ advantages(reward(rows, answers), group) / len(rows)


def _probe_policy_gradient(trial: Trial) -> None:
    prompts = [[1, 2], [3, 4], [5, 6]]
    group = 4
    rewards = trial.randn(200)
    logs = (-1 - trial.randn(200).abs()).requires_grad_()
    asked: Rows = []

    def write(rows: Rows) -> Rows:
        """Answer each prompt with its index in `asked`, so that every answer is different."""
        asked.extend(rows)
        return [[i] for i in range(len(asked) - len(rows), len(asked))]

    def look_up(table: Tensor, rows: Rows, answers: Rows) -> Tensor:
        if list(rows) != [asked[i] for (i,) in answers]:
            raise ValueError("each answer must be passed with the prompt that it was generated for")
        return table[[i for (i,) in answers]]

    parts = write, partial(look_up, rewards), group_advantages, partial(look_up, logs)
    loss = one_tensor(trial.call(trial.answer, prompts, group, *parts), (), "the loss", [prompts, group])
    probes.expect_finite([loss])
    if sorted(asked) != sorted(prompts * group):
        raise FEEDBACK.failure("wrong_samples", count=len(asked))
    if not loss.requires_grad:
        raise FEEDBACK.failure("no_gradient")
    n = len(asked)
    same_prompt = torch.tensor([[float(a == b) for a in asked] for b in asked])
    right = rewards[:n] - same_prompt @ rewards[:n] / group
    mistakes = FEEDBACK.mistakes(
        wrong_sign__loss=-right,
        sum_not_mean=n * right,
        sum_not_mean__prompts=group * right,
        no_baseline=rewards[:n],
        groups_mixed__loss=group_advantages(rewards[:n], group),
        not_logs=right * logs[:n].exp(),
        mean_too_early=0 * right,
    )
    (gradient,) = torch.autograd.grad(loss, logs)
    compare(trial, -n * gradient[:n], right, mistakes, FEEDBACK.finding("wrong_values"))


WRITING = Exercise(
    "write-answers",
    "function (model, prompts (B,T), end, limit, greedy) -> a list of B lists of ids",
    write_answers,
    _probe_writing,
)
REWARD = Exercise("sorting-reward", "function (prompts, answers) -> (B,)", sorting_reward, _probe_reward)
ADVANTAGES = Exercise(
    "group-advantages", "function (rewards (B,), group) -> (B,)", group_advantages, ADVANTAGE_CASES
)
POLICY_GRADIENT = Exercise(
    "policy-gradient",
    "function (prompts, group, write, reward, advantages, log_probability) -> the loss",
    policy_gradient_loss,
    _probe_policy_gradient,
)
