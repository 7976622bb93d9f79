# Spins under a stack of 30 Ruby frames, each of another method. Argument: seconds.

class Deep
  def level1(deadline)
    while Process.clock_gettime(Process::CLOCK_MONOTONIC) < deadline
      i = 0
      i += 1 while i < 100_000
    end
  end

  def level2(deadline) = level1(deadline)
  def level3(deadline) = level2(deadline)
  def level4(deadline) = level3(deadline)
  def level5(deadline) = level4(deadline)
  def level6(deadline) = level5(deadline)
  def level7(deadline) = level6(deadline)
  def level8(deadline) = level7(deadline)
  def level9(deadline) = level8(deadline)
  def level10(deadline) = level9(deadline)
  def level11(deadline) = level10(deadline)
  def level12(deadline) = level11(deadline)
  def level13(deadline) = level12(deadline)
  def level14(deadline) = level13(deadline)
  def level15(deadline) = level14(deadline)
  def level16(deadline) = level15(deadline)
  def level17(deadline) = level16(deadline)
  def level18(deadline) = level17(deadline)
  def level19(deadline) = level18(deadline)
  def level20(deadline) = level19(deadline)
  def level21(deadline) = level20(deadline)
  def level22(deadline) = level21(deadline)
  def level23(deadline) = level22(deadline)
  def level24(deadline) = level23(deadline)
  def level25(deadline) = level24(deadline)
  def level26(deadline) = level25(deadline)
  def level27(deadline) = level26(deadline)
  def level28(deadline) = level27(deadline)
  def level29(deadline) = level28(deadline)
end

Deep.new.level29(Process.clock_gettime(Process::CLOCK_MONOTONIC) + Float(ARGV[0]))
