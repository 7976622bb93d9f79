<?php
// Spends equal time in each odd kind of function. Argument: seconds of CPU for each.

require __DIR__ . '/clock.php';

function spin(): void
{
    $deadline = cpu_seconds() + (float) $GLOBALS['argv'][1];
    while (cpu_seconds() < $deadline) {
        for ($i = 0; $i < 10000; $i++);
    }
}

function descend(int $depth): void
{
    $depth ? descend($depth - 1) : spin();
}

function in_fiber(): void
{
    spin();
}

trait Polite
{
    public function greet(): void
    {
        spin();
    }
}

class Kinds
{
    use Polite;

    public function __call(string $name, array $arguments): void
    {
        spin();
    }

    public function __destruct()
    {
        spin();
    }

    public function A_method_with_a_Name_longer_than_what_is_read_at_once(): void
    {
        spin();
    }
}

$kinds = new Kinds();
$kinds->greet();
$kinds->missing();
Closure::fromCallable([$kinds, 'A_method_with_a_Name_longer_than_what_is_read_at_once'])();
$kinds = null;
(new class { public function __invoke(): void { spin(); } })();
(fn () => spin())(); // tag: arrow
eval('spin();'); // tag: eval
descend(500);
if (class_exists('Fiber')) {
    (new Fiber('in_fiber'))->start();
}
