<?php
// Reaches each leaf in one odd way. Argument: seconds of CPU for each.

require __DIR__ . '/clock.php';

function repeat(callable $work): void
{
    $end = cpu_seconds() + (float) $GLOBALS['argv'][1];
    do $work(); while (cpu_seconds() < $end);
}

function in_callback(): void { for ($i = 0; $i < 1000000; $i++); }
function in_generator(): void { for ($i = 0; $i < 1000000; $i++); }
function in_fiber(): void { for ($i = 0; $i < 1000000; $i++); }
function in_nested_fiber(): void { for ($i = 0; $i < 1000000; $i++); }
function in_destructor(): void { for ($i = 0; $i < 1000000; $i++); }
function in_attribute(): void { for ($i = 0; $i < 1000000; $i++); }

function hash_all(): void { array_map('md5', array_fill(0, 20, str_repeat('a', 100000))); }
function map_maps(): void { array_map('array_map', ['in_callback'], [[1]]); }

function inner(): Generator { yield in_generator(); }
function middle(): Generator { yield from inner(); }
function outer(): Generator { yield from middle(); }
function iterate(): void { outer()->current(); }

// The callback has left the list of calls, but not its loop, when its variable is freed.
class Guard { public function __destruct() { in_destructor(); } }
function guarded(): void { $GLOBALS['last'] = spl_object_id($guard = new Guard()); }
function map_guarded(): void { array_map('guarded', [1]); }

#[Attribute]
class Slow { public function __construct() { in_attribute(); } }
#[Slow]
function annotate(): void { (new ReflectionFunction('annotate'))->getAttributes()[0]->newInstance(); }

function tiny(int $a, int $b): int { return $a <=> $b; }
function sort_tiny(): void { $items = range(20000, 1); usort($items, 'tiny'); }

function task(): void
{
    Fiber::suspend();
    in_fiber();
    (new Fiber('in_nested_fiber'))->start();
}
function start(): Fiber { $fiber = new Fiber('task'); $fiber->start(); return $fiber; }
function resume(): void { start()->resume(); }

function pong(): void { while (Fiber::suspend()); }
function ping(): void
{
    $fiber = new Fiber('pong');
    $fiber->start();
    for ($i = 20000; $i--;) $fiber->resume($i);
}
function ping_in_fiber(): void { (new Fiber('ping'))->start(); }

$all = ['hash_all', 'map_maps', 'iterate', 'map_guarded', 'sort_tiny'];
if (class_exists('Attribute')) $all[] = 'annotate';
foreach (class_exists('Fiber') ? [...$all, 'resume', 'ping', 'ping_in_fiber'] : $all as $work) {
    repeat($work);
}
