<?php
// A page that takes some milliseconds.

namespace App;

class Controller
{
    public function handle(): string
    {
        return implode(',', array_map(fn (int $row) => $this->render($row), range(1, 20)));
    }

    private function render(int $row): int
    {
        for ($i = 0; $i < 50000; $i++) {
            $row = ($row * 31 + $i) % 1000003;
        }
        return $row;
    }
}

echo (new Controller())->handle();
