<?php
// Spends its time under one known chain of calls. Argument: seconds of CPU.
// Tests find lines by their tags.

require __DIR__ . '/clock.php';

$deadline = cpu_seconds() + (float) $argv[1];
require __DIR__ . '/included.php'; // tag: require
