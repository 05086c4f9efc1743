"""Players and learners: strategy functions, policies, mixtures, and their serialization."""
