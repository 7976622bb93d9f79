# A known chain through a string eval, a sort block, a closure, an XS callback and an overloaded
# operator. Argument: CPU seconds.
use strict;
use warnings;

BEGIN { unshift @INC, __FILE__ =~ s{/[^/]*$}{}r }
use Shelf;

sub serve {
    my $shelf = bless { seconds => shift }, 'Shelf';
    for my $turn ( 1 .. 1 ) {
        eval '$shelf->order; 1' or die $@;    # tag: serve
    }
    return;
}

$| = 1;
print "running\n";
serve( $ARGV[0] );    # tag: main
