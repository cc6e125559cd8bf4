"""The base models: who they are, which rows they learn from, and what they predict."""
