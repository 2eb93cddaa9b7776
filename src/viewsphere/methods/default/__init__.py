"""The default method: both densities propose, one refinement fits, and the evidence of both is weighed."""
