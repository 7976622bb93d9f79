# Has RDoc turn Markdown into HTML, under StackProf. Arguments: seconds of CPU time, and files.
# Prints how many of StackProf's samples outside the garbage collector had each method.
require "json"
require "rdoc"
require "rdoc/markdown"
require "stackprof"
require_relative "clock"

def convert(text) = RDoc::Markdown.parse(text).accept(RDoc::Markup::ToHtml.new(RDoc::Options.new))

def measured(seconds, texts)
  for_cpu_seconds(seconds) { texts.each { |text| convert(text) } }
end

texts = ARGV.drop(1).map { |path| File.read(path, encoding: "UTF-8") }
convert(texts.first)
# A timer of CPU time fires only at the kernel's ticks. The program never waits.
profile = StackProf.run(mode: :wall, interval: 311, ignore_gc: true) do
  measured(Float(ARGV[0]), texts)
end
frames = profile[:frames].values.group_by { |frame| frame[:name] }.select { |_, same| same.one? }
puts JSON.generate(frames.transform_values { |same| same.first[:total_samples] })
