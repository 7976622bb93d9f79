# Spins under a stack of 30 Perl frames, each of another sub. Argument: seconds.
use strict;
use warnings;

my $deadline = time + $ARGV[0];

sub level1 {
    while ( time < $deadline ) { for ( my $i = 0 ; $i < 100_000 ; $i++ ) { } }
}

sub level2 { level1() }
sub level3 { level2() }
sub level4 { level3() }
sub level5 { level4() }
sub level6 { level5() }
sub level7 { level6() }
sub level8 { level7() }
sub level9 { level8() }
sub level10 { level9() }
sub level11 { level10() }
sub level12 { level11() }
sub level13 { level12() }
sub level14 { level13() }
sub level15 { level14() }
sub level16 { level15() }
sub level17 { level16() }
sub level18 { level17() }
sub level19 { level18() }
sub level20 { level19() }
sub level21 { level20() }
sub level22 { level21() }
sub level23 { level22() }
sub level24 { level23() }
sub level25 { level24() }
sub level26 { level25() }
sub level27 { level26() }
sub level28 { level27() }
sub level29 { level28() }

level29();
