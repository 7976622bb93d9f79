<?php
// Within one request, two of each kind of short-lived function take turns at one address. Each has
// a name of its own, and calls a C function of its own, which is proof. Argument: seconds of CPU.

require __DIR__ . '/clock.php';

function spin(string $proof): void { for ($i = 0; $i < 20000; $i++) $proof($i); }

class Sin {}
class Cos {}

$template = function (string $proof): void { spin($proof); }; // tag: closure
$end = cpu_seconds() + (float) $argv[1];
while (cpu_seconds() < $end) {
    foreach (['sin' => new Sin(), 'cos' => new Cos()] as $proof => $object) {
        $bound = $template->bindTo($object, $object);
        $bound($proof);
        unset($bound);
        $template->call($object, $proof);
    }
    eval('spin("sin");'); // tag: sin
    eval('spin("cos");'); // tag: cos
}
