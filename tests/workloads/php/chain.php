<?php
// Spends its time under one known chain of calls. Argument: seconds. Tests find lines by their tags.

$deadline = microtime(true) + (float) $argv[1];
require __DIR__ . '/included.php'; // tag: require
