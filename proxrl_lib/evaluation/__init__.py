"""From a log to a value function: evaluation, feature selection and tuning."""
