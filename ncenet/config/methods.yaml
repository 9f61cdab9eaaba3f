# What naming a method changes in the default and paper recipes. `file` is for a method of your own.
ncenet: &sessions
  incremental: {epochs: 20}
gcd: *sessions
file: *sessions
frost: &frost
  base: {epochs: 5, lr: 0.01, encoder_gradient: 0.1}
  incremental: {epochs: 15, lr: 0.06, encoder_gradient: 0.002}
  discovery: {count: given}
autonovel: *frost
happy:
  base: {lr: 0.1, temperature: 0.07}
  incremental: {epochs: 30, lr: 0.01}
  discovery: {count: given}
