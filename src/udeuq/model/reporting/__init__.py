"""How counts are reported: `delayed`, `reported` and `weekday`, which only observables may use."""
