# Closures are made, named, called and freed all the time, as Try::Tiny does it, so that the next
# one's name takes the last one's place. One more stays. Argument: CPU seconds.
use strict;
use warnings;

use Sub::Util qw(set_subname);

my $turns = 2000;
sub calls_left  { my $n = shift; set_subname( 'Left::work',  sub { $n++ for 1 .. $turns } )->() }
sub calls_right { my $n = shift; set_subname( 'Right::work', sub { $n++ for 1 .. $turns } )->() }
sub calls_other { my $n = shift; set_subname( 'Left::other', sub { $n++ for 1 .. $turns } )->() }

my $kept = do { my $n; set_subname( 'Kept::work', sub { $n++ for 1 .. $turns } ) };
sub calls_kept { $kept->() }

my @callers = ( \&calls_left, \&calls_right, \&calls_other, \&calls_kept );
while ( (times)[0] < $ARGV[0] ) { $callers[ rand @callers ]->(0) for 1 .. 20 }
