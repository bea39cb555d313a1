"""Saving and restoring by a list of attribute names."""

from typing import Any, ClassVar


class Stateful:
    """Saved tensors are replaced and never changed in place, so a state needs no copies."""

    saved: ClassVar[tuple[str, ...]]

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values, which load with `weights_only=True`."""
        values = {name: getattr(self, name) for name in self.saved}
        return {k: v.state_dict() if isinstance(v, Stateful) else v for k, v in values.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self.saved:
            if isinstance(part := getattr(self, name), Stateful):
                part.load_state_dict(state[name])
            else:
                setattr(self, name, state[name])
