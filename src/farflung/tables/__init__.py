"""Reading tables, giving their columns roles, and turning them into numbers. It knows nothing of distances."""
