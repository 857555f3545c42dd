#plain = #tile.swizzle<order = [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048],
                       masks = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]>
!t = tensor<64x64xbf16>
!sum = tensor<64x64xf32>
!slot = !tile.shared<!t, layout = #plain>
!ring = !tile.shared<!t, slots = 2, layout = #plain>
