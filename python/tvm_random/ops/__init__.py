"""What an operator is, apart from any graph IR. `hosts/` translates each one for the TVM that is installed."""
