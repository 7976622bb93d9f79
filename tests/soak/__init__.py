"""One agent under churn and faults. docs/testing.md has the rules."""
