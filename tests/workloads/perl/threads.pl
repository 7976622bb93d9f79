# Two threads spin, each in a sub of its own, while the main one waits. Argument: CPU seconds.
use strict;
use warnings;

use threads;
use Time::HiRes qw(clock_gettime CLOCK_THREAD_CPUTIME_ID);

sub spin {
    my $sum;
    while ( clock_gettime(CLOCK_THREAD_CPUTIME_ID) < $ARGV[0] / 2 ) { $sum += $_ for 1 .. 100_000 }
}
sub left  { spin() }
sub right { spin() }

$_->join for map { threads->create($_) } \&left, \&right;
