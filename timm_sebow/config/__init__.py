"""What each job can be told: typed, frozen, and checked when it is made. A field's docstring is its flag's help."""
