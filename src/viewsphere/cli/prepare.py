"""`viewsphere prepare`."""

from typing import Annotated

from cyclopts import Parameter

from viewsphere.cli.options import Network
from viewsphere.cli.terminal import say, working_on_all_cores


def prepare(
    *,
    fast: Annotated[bool, Parameter(help="Prepare only for --fast, and download nothing.")] = False,
    network: Network = None,
    search_only: bool = False,
) -> None:
    """Download the network and compile everything now, so that no later command waits for that.

    Parameters
    ----------
    search_only
        Only what searching with the default method needs.
    """
    from viewsphere import preparation

    with working_on_all_cores() as progress:
        preparation.prepare(fast=fast, network=network, search_only=search_only, progress=progress)
    say("Prepared for this processor" + (", without the network." if fast else ", and the network is in place."))
