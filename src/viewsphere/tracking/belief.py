"""How sure the frames so far make it that a followed object is real.

Frames err alike: what deceives in one deceives in the next. So they are averaged and never added. The past may carry
an object through a poor frame, but makes it no more probable than it has been by itself.
"""

from viewsphere.tracking.local import EXPECTED_LOG_ODDS

# The newest frame's share of the average.
NEWEST_SHARE = 0.3
# A belief that frames do not bear out fades this much in each, so a lucky fit in clutter dies out.
FADING_LOG_ODDS = 0.1
# One that was once far surer than clutter ever is keeps this much, which carries it through a long poor view.
LASTING_LOG_ODDS = 3.0
# An object that was never found with these log-odds may have been clutter.
CONFIRMED_LOG_ODDS = 3.0
# A sure belief lasts, and the network is not asked about its rivals. The caller's word is worth as much.
SURE_LOG_ODDS = EXPECTED_LOG_ODDS + LASTING_LOG_ODDS


class Belief:
    """Of one unbroken path."""

    def __init__(self, log_odds: float = 0.0) -> None:
        self.log_odds = self._average = self._highest = log_odds
        self._beyond_following = 0.0
        self.lift = 0.0
        """What following lacks to hold an object that only the network can tell from clutter."""

    @property
    def is_confirmed(self) -> bool:
        return self._highest > CONFIRMED_LOG_ODDS

    @property
    def without_network(self) -> float:
        """On the scale of following."""
        return self.log_odds - self._beyond_following

    @property
    def needs_second_search(self) -> bool:
        """Following alone would lose it, and the one search that found it was not clear."""
        return self.without_network < 0 and not self.lift

    def weighed(self, log_odds: float, favour: float) -> float:
        """A frame's own log-odds in the light of the past, which adds at most `favour` and the lift."""
        return max(self._own(log_odds), min(log_odds + self.lift + favour, self.log_odds))

    def searched(self, log_odds: float, following: float, is_repeated: bool) -> None:
        """A search knows more than following does in the same frame, above all by the network. That is kept.

        It lifts later frames only if it was clear or a second search agrees, since one of many searches gets lucky.
        """
        self._average, self._beyond_following = log_odds, log_odds - following
        self._settle(log_odds)
        self.lift = max(min(log_odds, CONFIRMED_LOG_ODDS) - following, 0) if self.is_confirmed or is_repeated else 0.0

    def followed(self, log_odds: float, uncovered: float) -> None:
        """`uncovered` are the log-odds of the part that shows. They can keep a belief, but not raise it."""
        self.lift = 0.0 if log_odds > CONFIRMED_LOG_ODDS else self.lift
        self._average += NEWEST_SHARE * (self._own(log_odds) - self._average)
        self._settle(max(log_odds, uncovered) + self._beyond_following)

    def _own(self, log_odds: float) -> float:
        return log_odds + min(self._beyond_following, 0)

    def _settle(self, support: float) -> None:
        self._highest = max(self._highest, self._average)
        lasting = min(max(self._highest - EXPECTED_LOG_ODDS, 0), LASTING_LOG_ODDS)
        kept = min(max(support, self.log_odds - FADING_LOG_ODDS), self.log_odds)
        self.log_odds = max(self._average, kept, lasting)
