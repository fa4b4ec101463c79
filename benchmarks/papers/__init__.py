"""The audits behind docs/results.md: the papers' tables, and Pointproof's own."""
