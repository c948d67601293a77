"""Early stopping. A stage whose held-out score has stalled runs the rest of its schedule in a short cool-down."""

from dataclasses import dataclass

# Shares of a stage's planned length.
PATIENCE, COOL_DOWN = 0.25, 0.1
FEWEST_STEPS = 200  # without a better score; over fewer, the noise of a small held-out set would decide


@dataclass
class Patience:
    best_quality: float = 0.0
    best_step: int = 0
    best_share: float = 0.0
    stalled_share: float | None = None

    def record(self, quality: float, step: int, share: float) -> bool:
        """Whether this score is the best so far. A network that finds nothing yet has not stalled."""
        if quality > self.best_quality:
            self.best_quality, self.best_step, self.best_share = quality, step, share
            return True
        waited = share - self.best_share >= PATIENCE and step - self.best_step >= FEWEST_STEPS
        if waited and self.best_quality > 0 and self.stalled_share is None and share < 1 - COOL_DOWN:
            self.stalled_share = share
        return False

    def progress(self, share: float) -> float:
        """How far the schedule has come when this share of the planned length is spent."""
        if self.stalled_share is None:
            return share
        return self.stalled_share + (share - self.stalled_share) * (1 - self.stalled_share) / COOL_DOWN
