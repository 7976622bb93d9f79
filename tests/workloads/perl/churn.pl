# Calls of every kind begin and end all the time, and code is compiled and freed. Each sub is only
# ever called by the one that its name ends in. Argument: CPU seconds.
use strict;
use warnings;

package Temporary {
    sub DESTROY { main::from_DESTROY() }
}

sub from_DESTROY { my $x = 1; $x++ for 1 .. 5; return }
sub from_sorts   { return $a <=> $b }
sub from_dies    { die "no\n" }
sub from_matches { return 1 }
sub sorts        { return [ sort { from_sorts() } map { $_ * 7 % 11 } 1 .. 10 ] }    # tag: sorts
sub dies         { eval { from_dies() } for 1 .. 3; return }    # tag: dies
sub destroys     { bless [], 'Temporary' for 1 .. 3; return }    # tag: destroys
sub matches      { return 'aaaa' =~ /^(?:a(?{ from_matches() }))+$/ }    # tag: matches
sub compiles {
    my $name = $_[0] % 2 ? 'odd' : 'even';
    my $line = $_[0] % 2 ? 100   : 200;
    no warnings 'redefine';
    eval "#line $line $name.pl\nsub $name { my \$x; \$x++ for 1 .. 300 } $name(); undef &$name; 1"
        or die $@;
}

for ( my $turn = 0 ; $turn % 64 || (times)[0] < $ARGV[0] ; $turn++ ) {
    sorts();
    dies();
    destroys();
    matches();
    compiles($turn);
}
