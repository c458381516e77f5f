"""Exact worst cases of linear methods: from the real step to a recurrence, a certified bound and the worst function."""
