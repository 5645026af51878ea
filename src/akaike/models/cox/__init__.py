"""Cox's proportional hazards model, with Efron's treatment of ties."""
