# Two threads spin, each in a sub of its own, while the main one waits. Argument: CPU seconds.
use strict;
use warnings;

use threads;

sub spin  { my $sum; while ( (times)[0] < $ARGV[0] ) { $sum += $_ for 1 .. 100_000 } }
sub left  { spin() }
sub right { spin() }

$_->join for map { threads->create($_) } \&left, \&right;
