# Formats POD for some CPU seconds, and samples itself by `caller` from a timer of CPU time. Prints
# each sub with the share of those samples that it was on the stack in.
use strict;
use warnings;

use Pod::Text;
use Time::HiRes qw(setitimer ITIMER_PROF);

my ( %samples, $total );

sub note {
    my %seen;
    for ( my $depth = 1 ; my $name = ( caller $depth )[3] ; $depth++ ) { $seen{$name} = 1 }
    $samples{$_}++ for keys %seen;
    $total++;
}

sub format_pod {
    while ( (times)[0] < $ARGV[0] ) {
        my $parser = Pod::Text->new;
        $parser->output_string( \my $text );
        $parser->parse_file( $INC{'Pod/Text.pm'} );
    }
}

$SIG{PROF} = \&note;
setitimer( ITIMER_PROF, 0.001, 0.001 );
format_pod();
setitimer( ITIMER_PROF, 0 );
print "$total samples\n";
print "$_ ", $samples{$_} / $total, "\n" for sort keys %samples;
