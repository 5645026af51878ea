"""The likelihood engine: parameter layouts, objectives and the generic Newton fit."""
