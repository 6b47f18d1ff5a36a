"""Whether anything grows faster than the job: each scenario at one size, and at ten times that."""
