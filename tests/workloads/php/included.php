<?php

namespace Shop\Orders;

function größe(int $rounds): int // tag: leaf starts
{
    $sum = 0;
    $sum += abs($rounds);
    for ($i = 0; $i < $rounds; $i++) { $sum = ($sum * 31 + $i) % 1000003; } // tag: leaf
    return $sum;
}

class Basket
{
    public static function weigh(int $item): int
    {
        return größe(500000 + $item) + 1; // tag: weigh
    }

    public function sort(array $items): array
    {
        $compare = function (int $a, int $b): int { // tag: closure starts
            return array_map([self::class, 'weigh'], [$a])[0] <=> $b; // tag: closure
        };
        usort($items, $compare); // tag: sort
        return $items;
    }
}

function inner(): \Generator
{
    yield (new Basket())->sort([3, 1, 2, 5, 4]); // tag: inner
}

function middle(): \Generator
{
    yield from inner(); // tag: middle
}

function outer(): \Generator
{
    yield from middle(); // tag: outer
}

function run(float $deadline): void
{
    while (cpu_seconds() < $deadline) {
        foreach (outer() as $sorted) { assert(count($sorted) === 5); } // tag: run
    }
}

run($deadline); // tag: included
