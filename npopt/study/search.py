"""Which points to try next. The answer depends on the settings and the earlier rounds, and nothing else."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from scipy.stats import qmc

from npopt.core.arrays import Array
from npopt.core.seeds import derive, generator
from npopt.settings.space import Point
from npopt.study.optuna_view import quiet_optuna
from npopt.study.search_space import from_unit, to_unit
from npopt.theory.strategy import textbook_point
from npopt.trials.problem import Problem
from npopt.trials.results import Origin, Trial, pareto_front

# A sampler's cost for each suggestion grows with the trials that it is shown.
HISTORY = 256


def default_sampler(seed: int) -> optuna.samplers.BaseSampler:
    return optuna.samplers.TPESampler(seed=seed, multivariate=True, n_startup_trials=8)


class Search:
    """Trial 0 is the textbook point, the next `space_filling` are Sobol points, and the rest adapt.

    The verdict rests on finding the measured optimum, which is just one end of the Pareto front. So with
    `alternate`, odd-numbered trials are suggested for ΔP_D alone.
    """

    def __init__(
        self,
        problem: Problem,
        sampler: Callable[[int], optuna.samplers.BaseSampler] = default_sampler,
        alternate: bool = True,
    ) -> None:
        self.problem, self.settings, self.space = problem, problem.settings, problem.settings.space
        self._sampler, self._alternate = sampler, alternate
        self._shown: list[Trial] = []
        self._seen = 0
        choices = self.space.choices()
        self._distributions: dict[str, BaseDistribution] = {
            name: CategoricalDistribution([(at + 0.5) / len(choices[name]) for at in range(len(choices[name]))])
            if name in choices and name != "width"
            else FloatDistribution(0, 1)
            for name in self.space.searched()
        }

    def ask(self, done: Sequence[Trial]) -> list[tuple[Origin, Point]]:
        """The rest of the round that the next trial belongs to."""
        search = self.settings.search
        first = len(done) - len(done) % search.round_size
        numbers = range(first, min(first + search.round_size, search.trials))
        asked: list[tuple[Origin, Point]] = []
        with quiet_optuna():
            self._catch_up(done, first)
            studies = [self._study(first, objectives) for objectives in (2, 1)[: 1 + self._alternate]]
            for number in numbers:
                if number == 0:
                    asked.append(("textbook", self._textbook()))
                elif number <= search.space_filling:
                    unit = dict(zip(self._distributions, self._sobol[number - 1], strict=False))
                    asked.append(("space-filling", from_unit(self.space, unit)))
                else:
                    unit = studies[number % len(studies)].ask(self._distributions).params
                    asked.append(("adaptive", from_unit(self.space, unit)))
        return asked[len(done) - first :]

    def _catch_up(self, done: Sequence[Trial], first: int) -> None:
        """Thinning round by round gives a resumed study the same history as an unbroken one."""
        while self._seen < first:
            newest = done[self._seen : self._seen + self.settings.search.round_size]
            self._seen += len(newest)
            self._shown = self._thinned([*self._shown, *newest])

    def _study(self, first: int, objectives: int) -> optuna.Study:
        """A study that has been told the trials before this round."""
        sampler = self._sampler(derive(self.settings.seed, "sampler", first, objectives) % 2**32)
        study = optuna.create_study(directions=["minimize"] * objectives, sampler=sampler)
        # An undefined sensitivity ranks behind every defined one.
        worst = 1 + max((t.log10_sensitivity for t in self._shown if t.log10_sensitivity is not None), default=0)
        for trial in self._shown:
            analytic = worst if trial.log10_sensitivity is None else trial.log10_sensitivity
            study.add_trial(
                optuna.trial.create_trial(
                    params=to_unit(self.space, trial.point),
                    distributions=self._distributions,
                    values=[analytic, trial.delta_pd.value][-objectives:],
                )
            )
        return study

    def _thinned(self, trials: list[Trial]) -> list[Trial]:
        """Keep the best measured, a spread of the Pareto front, and a random draw of the others."""
        if len(trials) <= HISTORY:
            return trials
        front = pareto_front(trials)
        best = sorted(trials, key=lambda trial: trial.delta_pd.value)[: HISTORY // 16]
        kept = {trial.number for trial in (*best, *front[:: math.ceil((len(front) + 1) / (HISTORY // 8))])}
        others = [trial.number for trial in trials if trial.number not in kept]
        rng = generator(self.settings.seed, "history", self._seen)
        kept.update(rng.choice(others, HISTORY - len(kept), replace=False).tolist())
        return [trial for trial in trials if trial.number in kept]

    @cached_property
    def _sobol(self) -> Array:
        engine = qmc.Sobol(max(len(self._distributions), 1), rng=derive(self.settings.seed, "sobol"))
        points: Array = engine.random_base2(self.settings.search.space_filling.bit_length())
        return points

    def _textbook(self) -> Point:
        """Any other searched parameter takes its `[network]` or `[training]` value, or the nearest allowed."""
        network, training = self.settings.network, self.settings.training
        usual = network.model_dump() | training.model_dump() | {"width": max(network.hidden, default=0)}
        others = {
            name: usual[name] if usual[name] in choices else choices[0]
            for name, choices in self.space.choices().items()
        }
        if self.space.learning_rate:
            others["learning_rate"] = self.space.nearest("learning_rate", training.learning_rate)
        return textbook_point(self.problem.optimum, self.space).but(**others)
