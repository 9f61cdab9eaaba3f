# Happy as published. The method brings its rates and its sessions' length.
extends: paper
method: happy
head: {width: 0}
base: {epochs: 100}
