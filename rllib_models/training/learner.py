"""One of our learners as RLlib's, which builds its modules and saves its state."""

from collections.abc import Collection
from contextlib import closing
from typing import Any

from ray.rllib.core.learner.torch.torch_learner import TorchLearner

from rllib_models.training.modules import policies_of


class TeamLearner(TorchLearner):
    def build(self) -> None:
        super().build()
        config: Any = self.config
        self.origin = config.origin()
        with closing(config.make_games(1)) as game:
            self.learner = config.algorithm(config.settings, *policies_of(self.module), game)

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        """Our learner has its own."""

    def compute_loss_for_module(self, **_: Any) -> Any:
        raise TypeError("A team learns from arrays in train(), not from episodes in update().")

    def get_state(
        self,
        components: str | Collection[str] | None = None,
        *,
        not_components: str | Collection[str] | None = None,
        **kwargs: Any,
    ) -> dict[str, Any]:
        state = super().get_state(components, not_components=not_components, **kwargs)
        if self._check_component("progress", components, not_components):
            state |= {"origin": self.origin, "progress": self.learner.get_state()}
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        resumes = state.get("origin", self.origin) == self.origin
        super().set_state({k: v for k, v in state.items() if resumes or k == "rl_module"})
        if not resumes:
            self.learner.adopt_weights()
        elif "progress" in state:
            self.learner.set_state(state["progress"])
