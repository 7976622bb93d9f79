<?php
// Spins under a stack of 30 PHP frames, each of another function. Argument: seconds.

class Deep
{
    public static function level1(float $deadline): void
    {
        while (microtime(true) < $deadline) {
            for ($i = 0; $i < 100000; $i++);
        }
    }

    public static function level2(float $deadline): void { self::level1($deadline); }
    public static function level3(float $deadline): void { self::level2($deadline); }
    public static function level4(float $deadline): void { self::level3($deadline); }
    public static function level5(float $deadline): void { self::level4($deadline); }
    public static function level6(float $deadline): void { self::level5($deadline); }
    public static function level7(float $deadline): void { self::level6($deadline); }
    public static function level8(float $deadline): void { self::level7($deadline); }
    public static function level9(float $deadline): void { self::level8($deadline); }
    public static function level10(float $deadline): void { self::level9($deadline); }
    public static function level11(float $deadline): void { self::level10($deadline); }
    public static function level12(float $deadline): void { self::level11($deadline); }
    public static function level13(float $deadline): void { self::level12($deadline); }
    public static function level14(float $deadline): void { self::level13($deadline); }
    public static function level15(float $deadline): void { self::level14($deadline); }
    public static function level16(float $deadline): void { self::level15($deadline); }
    public static function level17(float $deadline): void { self::level16($deadline); }
    public static function level18(float $deadline): void { self::level17($deadline); }
    public static function level19(float $deadline): void { self::level18($deadline); }
    public static function level20(float $deadline): void { self::level19($deadline); }
    public static function level21(float $deadline): void { self::level20($deadline); }
    public static function level22(float $deadline): void { self::level21($deadline); }
    public static function level23(float $deadline): void { self::level22($deadline); }
    public static function level24(float $deadline): void { self::level23($deadline); }
    public static function level25(float $deadline): void { self::level24($deadline); }
    public static function level26(float $deadline): void { self::level25($deadline); }
    public static function level27(float $deadline): void { self::level26($deadline); }
    public static function level28(float $deadline): void { self::level27($deadline); }
    public static function level29(float $deadline): void { self::level28($deadline); }
}

Deep::level29(microtime(true) + (float) $argv[1]);
