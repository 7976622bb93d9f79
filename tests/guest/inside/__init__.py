"""Tests that change the whole machine, and so run only in a guest."""
