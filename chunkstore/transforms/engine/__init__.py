"""What transforms stand on: batches of columns, plans, and the executor that carries plans out."""
